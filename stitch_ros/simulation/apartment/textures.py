"""Procedural textures of household materials. Each function returns a float RGB image in [0, 255]."""

import cv2
import numpy as np
from scipy.ndimage import fourier_gaussian

SIZE_PX = 512
type Rgb = tuple[float, float, float]


def sample_noise(rng: np.random.Generator, sigma_y_px: float, sigma_x_px: float, size_px: int = SIZE_PX) -> np.ndarray:
    """Return tileable noise (size_px, size_px, 1) of unit variance from `rng`, with the given correlation lengths."""
    spectrum = np.fft.rfft2(rng.standard_normal((size_px, size_px)))
    noise = np.fft.irfft2(fourier_gaussian(spectrum, (sigma_y_px, sigma_x_px), size_px))
    return ((noise - noise.mean()) / noise.std())[..., None]


def draw_plain(rgb: Rgb, contrast: float, rng: np.random.Generator) -> np.ndarray:
    """Return paint or fabric of colour `rgb`, whose brightness varies by the fraction `contrast`."""
    return np.array(rgb) * (1 + contrast * (sample_noise(rng, 0.6, 0.6, 128) + 0.4 * sample_noise(rng, 8, 8, 128)))


def draw_wood(rgb: Rgb, rng: np.random.Generator) -> np.ndarray:
    """Return wood of colour `rgb` with horizontal grain."""
    rings = np.sin(5 * sample_noise(rng, 7, 60))
    return np.array(rgb) * (1 + 0.05 * rings + 0.04 * sample_noise(rng, 0.6, 9))


def draw_planks(rgb: Rgb, rng: np.random.Generator) -> np.ndarray:
    """Return 16 rows of staggered floorboards of colour `rgb`."""
    rows = np.split(draw_wood(rgb, rng), 16)
    for row in rows:
        for board in np.split(row, 2, axis=1):
            board *= rng.uniform(0.86, 1.1)
            board[0] *= 0.65
            board[:, 0] *= 0.65
    return np.vstack([np.roll(row, rng.integers(SIZE_PX), axis=1) for row in rows])


def draw_tiles(rgb: Rgb, rng: np.random.Generator) -> np.ndarray:
    """Return 8 x 8 marbled tiles of colour `rgb`, with grout."""
    shades = np.kron(rng.uniform(0.95, 1.04, (8, 8)), np.ones((SIZE_PX // 8,) * 2))[..., None]
    image = rgb * shades * (1 + 0.02 * sample_noise(rng, 3, 5))
    is_grout = np.arange(SIZE_PX) % (SIZE_PX // 8) < 2
    image[is_grout] = image[:, is_grout] = 0.6 * np.array(rgb)
    return image


def draw_rug(rng: np.random.Generator) -> np.ndarray:
    """Return a symmetric woven pattern with a border."""
    palette = np.array([(130, 40, 38), (40, 55, 90), (200, 180, 145), (150, 100, 50)]) * rng.uniform(0.8, 1.15, 3)
    quadrant = np.digitize(sample_noise(rng, 1.3, 1.3, 48)[..., 0], [0.2, 0.8, 1.4])
    quadrant[:3], quadrant[:, :3], quadrant[3, 3:], quadrant[3:, 3] = 1, 1, 2, 2
    pattern = rng.permutation(palette)[np.pad(quadrant, (0, 48), "symmetric")]
    image = cv2.resize(pattern, (SIZE_PX, SIZE_PX), interpolation=cv2.INTER_NEAREST)
    return image * (1 + 0.06 * sample_noise(rng, 0.6, 0.6))


def draw_books(rng: np.random.Generator) -> np.ndarray:
    """Return a row of book spines in front of a dark back panel."""
    image, left = np.full((128, SIZE_PX, 3), 40, np.uint8), 0
    while left < SIZE_PX - 40:
        width, top = int(rng.integers(8, 24)), int(rng.integers(8, 48))
        colour = np.clip(rng.uniform(50, 200) + rng.normal(0, 35, 3), 0, 255)
        image[top:, left : left + width - 1] = colour
        for row in rng.integers(top + 6, 118, 4):
            image[row : row + rng.integers(2, 9), left + 2 : left + width - 3] = 230 if colour.mean() < 130 else 50
        left += width + 35 * (rng.random() < 0.05)
    return image.astype(float)


def draw_landscape(rng: np.random.Generator) -> np.ndarray:
    """Return a painting of hills under clouds."""
    heights = np.linspace(0, 1, 256)[:, None, None]
    image = rng.uniform(150, 230, 3) + 40 * heights + 10 * sample_noise(rng, 4, 14, 256)
    for horizon in (0.4, 0.55, 0.75):
        ridge = horizon + 0.06 * sample_noise(rng, 1, 16, 256)[0] + 0.008 * sample_noise(rng, 1, 1, 256)[0]
        colour = rng.uniform((60, 90, 50), (150, 170, 130)) * (1.5 - horizon)
        image = np.where(heights > ridge, colour * (1 + 0.1 * sample_noise(rng, 1.5, 3, 256)), image)
    return image


def draw_poster(title: str, rng: np.random.Generator) -> np.ndarray:
    """Return a print of coloured shapes above the text `title`."""
    image = np.full((256, 256, 3), rng.uniform(205, 240, 3), np.uint8)
    for x, y, radius in rng.integers((40, 40, 10), (216, 150, 45), (7, 3)).tolist():
        colour = rng.uniform(30, 220, 3).tolist()
        if rng.random() < 0.5:
            cv2.circle(image, (x, y), radius, colour, cv2.FILLED, cv2.LINE_AA)
        else:
            cv2.rectangle(image, (x - radius, y - radius // 2), (x + radius, y + radius), colour, cv2.FILLED)
    cv2.putText(image, title, (24, 232), cv2.FONT_HERSHEY_DUPLEX, 1.1, (40, 40, 45), 2, cv2.LINE_AA)
    return image.astype(float)


def draw_window(rng: np.random.Generator) -> np.ndarray:
    """Return an overexposed landscape behind white glazing bars."""
    image = 130 + 0.55 * draw_landscape(rng)
    image[:, 124:132] = image[80:85] = 200
    return image


def draw_curtain(rgb: Rgb, rng: np.random.Generator) -> np.ndarray:
    """Return fabric of colour `rgb` with vertical folds."""
    folds = np.sin(np.linspace(0, 12 * np.pi, 128)[:, None] + sample_noise(rng, 40, 7, 128))
    return draw_plain(rgb, 0.02, rng) * (0.85 + 0.18 * folds)


def draw_door(surface: np.ndarray) -> np.ndarray:
    """Return a panelled door or drawer front with the texture `surface`, and a gap around it."""
    image = cv2.resize(surface, (128, 128))
    for inset_px, gain in ((0, 0.4), (14, 0.72), (16, 1.08)):
        is_outline = np.zeros((128, 128), np.uint8)
        cv2.rectangle(is_outline, (inset_px, inset_px), (127 - inset_px, 127 - inset_px), (1,))
        image[is_outline > 0] *= gain
    return image


def create_textures(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return the apartment's 8-bit RGB textures by material name, drawn from `rng`."""
    textures = {
        "oak": draw_wood((190, 150, 105), rng),
        "walnut": draw_wood((115, 78, 52), rng),
        "oak_floor": draw_planks((175, 135, 92), rng),
        "dark_floor": draw_planks((125, 95, 72), rng),
        "stone_tiles": draw_tiles((190, 180, 165), rng),
        "blue_tiles": draw_tiles((150, 185, 195), rng),
        "carpet": draw_plain((150, 145, 138), 0.06, rng),
        "plaster": draw_plain((228, 222, 210), 0.006, rng),
        "white": draw_plain((240, 240, 238), 0.003, rng),
        "steel": draw_plain((160, 165, 170), 0.008, rng),
        "black": draw_plain((35, 35, 38), 0.02, rng),
        "terracotta": draw_plain((175, 95, 65), 0.03, rng),
        "foliage": draw_plain((60, 110, 55), 0.1, rng),
        "blue_fabric": draw_plain((75, 98, 130), 0.05, rng),
        "ochre_fabric": draw_plain((200, 150, 60), 0.05, rng),
        "curtain": draw_curtain((170, 120, 105), rng),
        "window": draw_window(rng),
        **{f"rug{index}": draw_rug(rng) for index in range(3)},
        **{f"books{index}": draw_books(rng) for index in range(7)},
        **{f"painting{index}": draw_landscape(rng) for index in range(5)},
        **{f"poster{index}": draw_poster(text, rng) for index, text in enumerate(("JAZZ", "Form 1923", "MUSEUM"))},
    }
    textures |= {f"{name}_door": draw_door(textures[name]) for name in ("oak", "walnut", "white", "steel")}
    return {name: np.clip(image, 0, 255).astype(np.uint8) for name, image in textures.items()}
