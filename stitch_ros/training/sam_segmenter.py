"""Box-prompted segmentation with SAM 2.1, which is used only to train from a bag that has no masks."""

import cv2
import numpy as np
import torch
from scipy.special import expit

from stitch_ros.errors import InputError
from stitch_ros.extras import require_extra
from stitch_ros.perception.segment import Segment
from stitch_ros.perception.tiles import TileRegion, select_largest_component
from stitch_ros.training.box_tracker import BoundingBox
from stitch_ros.training.optimiser import select_backend

DEFAULT_SAM_MODEL = "facebook/sam2.1-hiera-tiny"
INPUT_PX = 320  # A tenth of the model's default pixel count, all of it on the box and its context.
CONTEXT_FACTOR = 1.9
# SAM's mask stays inside the prompt, so a tight box would shrink in every frame. At 0.2 the mask includes the wall.
PROMPT_MARGIN_FRACTION = 0.07
REPROMPT_MARGIN_PX = 3
IMAGENET_MEAN, IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class SamSegmenter:
    """Loads SAM from `model_name`, which is a name on the Hugging Face hub or a local directory."""

    def __init__(self, model_name: str = DEFAULT_SAM_MODEL) -> None:
        require_extra("sam")
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._backend = select_backend()
        try:
            config = transformers.Sam2Config.from_pretrained(model_name)
            config.prompt_encoder_config.image_size = INPUT_PX
            config.vision_config.backbone_config.image_size = [INPUT_PX] * 2
            # The default windows of the last two stages do not divide this size, and padding costs a third of the time.
            config.vision_config.backbone_config.window_size_per_stage = [8, 4, INPUT_PX // 16, INPUT_PX // 32]
            config.vision_config.backbone_feature_sizes = [[INPUT_PX // stride] * 2 for stride in (4, 8, 16)]
            model = transformers.Sam2Model.from_pretrained(model_name, config=config, use_safetensors=True)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot load the SAM model {model_name}: {error}") from error
        self._model = model.to(self._backend.device).eval()

    @torch.inference_mode()
    def segment_box(self, image: np.ndarray, box: BoundingBox) -> Segment | None:
        """Return the object that `box` approximately encloses in the RGB `image`, or None if the mask is empty."""
        top_left, bottom_right = np.reshape(box, (2, 2))
        box_size_px = max(bottom_right - top_left)
        region = TileRegion((top_left + bottom_right) / 2, np.full(2, CONTEXT_FACTOR * box_size_px))
        pixels = _normalise_tile(region.extract_tile(image, tile_px=INPUT_PX))
        margin_px = PROMPT_MARGIN_FRACTION * box_size_px
        corners = np.array([top_left - margin_px, bottom_right + margin_px])
        prompt = ((corners - region.top_left) / region.size).ravel() * INPUT_PX
        with self._backend.autocast():
            embeddings = self._model.get_image_embeddings(self._to_batch(pixels).permute(0, 3, 1, 2))
            for _ in range(2):  # The box of the first mask is a better prompt than `box`.
                boxes = self._to_batch(prompt[None])
                output = self._model(image_embeddings=embeddings, input_boxes=boxes, multimask_output=False)
                logits = output.pred_masks[0, 0, 0].float().cpu().numpy()
                logits[(logits > 0) & (select_largest_component(logits > 0) == 0)] = -1
                logits = cv2.resize(logits, (INPUT_PX, INPUT_PX))
                x, y, width, height = cv2.boundingRect((logits > 0).view(np.uint8))
                prompt = np.array([x, y, x + width, y + height]) + REPROMPT_MARGIN_PX * np.array([-1, -1, 1, 1])
        return region.extract_segment(image, expit(logits))

    def _to_batch(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array[None], dtype=torch.float32, device=self._backend.device)


def _normalise_tile(tile: np.ndarray) -> np.ndarray:
    """Scale the brightest pixels at the centre of the uint8 `tile` to 0.9, and standardise it as SAM expects."""
    centre = slice(INPUT_PX // 4, -INPUT_PX // 4)
    exposed = np.minimum(0.9 * tile / (1 + np.quantile(tile[centre, centre], 0.98)), 1)
    return (exposed - IMAGENET_MEAN) / IMAGENET_STD
