"""Offscreen rendering of a MuJoCo model, optimised for a software rasteriser."""

import cv2
import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.simulation.assembly import BUILDING_COLLISION_GROUP, HIDDEN_GROUP
from stitch_ros.simulation.opengl import create_gl_context, mujoco

# PyOpenGL selects its platform on import, so this import must follow MuJoCo's.
from OpenGL import GL  # isort: skip

_RENDER_FLAG = mujoco.mjtRndFlag
_ID_FLAGS = [int(_RENDER_FLAG.mjRND_SEGMENT), int(_RENDER_FLAG.mjRND_IDCOLOR)]
_DISABLED_FLAGS = [int(_RENDER_FLAG.mjRND_SHADOW), int(_RENDER_FLAG.mjRND_REFLECTION), int(_RENDER_FLAG.mjRND_SKYBOX)]
_DRAWN_GROUP = 0


class Renderer:
    """Renders `model` in the state `data` through its camera `camera`, which has the intrinsics of `pinhole`.

    It holds an OpenGL context until `close`, and overwrites the model's geom groups. With `use_nearest_mipmap`,
    textures are sampled from one mipmap level instead of two, which is faster.
    """

    def __init__(
        self, model: "mujoco.MjModel", data: "mujoco.MjData", pinhole: Camera, use_nearest_mipmap: bool
    ) -> None:
        self._model, self._data, self._pinhole = model, data, pinhole
        # MuJoCo omits fully transparent geoms, which would shift the ids of the others.
        alpha = model.geom_rgba[:, 3] * np.array([*model.mat_rgba[:, 3], 1])[model.geom_matid]
        self._is_visible = (alpha > 0) & ~np.isin(model.geom_group, [HIDDEN_GROUP, BUILDING_COLLISION_GROUP])
        self._is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        # Inward normals of the frustum's sides, in MuJoCo's camera frame: x right, y up, z backward.
        slope_x, slope_y = np.array([pinhole.width, pinhole.height]) / 2 / pinhole.K[1, 1]
        self._frustum_normals = np.array([[1, 0, -slope_x], [-1, 0, -slope_x], [0, 1, -slope_y], [0, -1, -slope_y]])

        self._gl_context = create_gl_context(pinhole.width, pinhole.height)
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self._scene = mujoco.MjvScene(model, model.ngeom)
        self._scene.flags[_DISABLED_FLAGS] = False
        self._options = options = mujoco.MjvOption()
        options.geomgroup[:] = np.arange(len(options.geomgroup)) == _DRAWN_GROUP
        options.sitegroup[:] = options.tendongroup[:] = options.flexgroup[:] = options.skingroup[:] = 0
        self._camera = mujoco.MjvCamera()
        self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera("camera").id
        if use_nearest_mipmap:
            for texture_id in np.flatnonzero(model.tex_type == mujoco.mjtTexture.mjTEXTURE_2D):
                GL.glBindTexture(GL.GL_TEXTURE_2D, int(self._context.texture[texture_id]))
                GL.glTexParameteri(GL.GL_TEXTURE_2D, GL.GL_TEXTURE_MIN_FILTER, GL.GL_LINEAR_MIPMAP_NEAREST)

    def close(self) -> None:
        """Free the OpenGL resources."""
        self._gl_context.make_current()
        self._context.free()
        self._gl_context.free()

    def update_scene(self, draw_planes: bool = True) -> None:
        """Compute the kinematics and select the geoms to draw, planes only if `draw_planes`. Call it after a motion."""
        model, data = self._model, self._data
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        is_drawn = self._is_visible & self._intersect_frustum() & (draw_planes | ~self._is_plane)
        model.geom_group[:] = np.where(is_drawn, _DRAWN_GROUP, HIDDEN_GROUP)
        mujoco.mjv_updateScene(model, data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, self._scene)

    def select_visible_geoms(self) -> np.ndarray:
        """Move every visible geom to one group, in view or not, and return the mask of groups (6,) that selects it."""
        self._model.geom_group[:] = np.where(self._is_visible, _DRAWN_GROUP, HIDDEN_GROUP)
        return self._options.geomgroup.copy()

    def render_colour(self, background_rgb: np.ndarray) -> np.ndarray:
        """Return an RGBA image in which pixels without a geom have the 8-bit colour `background_rgb`."""
        image = self._draw(draw_ids=False)
        packed = image.view(np.uint32)
        packed[packed == 0] = np.array([*background_rgb, 255], np.uint8).view(np.uint32)[0]
        return image

    def render_cutout(self) -> np.ndarray:
        """Return an RGBA image in which pixels without a geom are zero."""
        return self._draw(draw_ids=False)

    def render_labels(self, geom_labels: np.ndarray) -> np.ndarray:
        """Return an image with the entry of `geom_labels` (geom count,) at each geom's pixels, and 0 elsewhere."""
        # The red and green bytes hold one plus the geom's index among the drawn geoms, which are in model order.
        ids = self._draw(draw_ids=True).view(np.uint16)[..., 0]
        return np.append(np.uint8(0), geom_labels[self._model.geom_group == _DRAWN_GROUP]).take(ids)

    def _intersect_frustum(self) -> np.ndarray:
        """Return which geoms' bounding boxes may be in view. MuJoCo does no culling, and every triangle costs time."""
        model, data, camera_id = self._model, self._data, self._camera.fixedcamid
        normals_world = self._frustum_normals @ data.cam_xmat[camera_id].reshape(3, 3).T
        normals_geom = normals_world @ data.geom_xmat.reshape(-1, 3, 3)
        box_centres, box_half_sizes = model.geom_aabb[:, None, :3], model.geom_aabb[:, None, 3:]
        box_extents = (normals_geom * box_centres + np.abs(normals_geom) * box_half_sizes).sum(axis=2)
        origin_distances = (data.geom_xpos - data.cam_xpos[camera_id]) @ normals_world.T
        return self._is_plane | (origin_distances + box_extents > -1e-3).all(axis=1)

    def _draw(self, draw_ids: bool) -> np.ndarray:
        width, height = self._pinhole.width, self._pinhole.height
        self._gl_context.make_current()
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene.flags[_ID_FLAGS] = draw_ids
        mujoco.mjr_render(mujoco.MjrRect(0, 0, width, height), self._scene, self._context)
        # Unlike mjr_readPixels, this needs no format conversion and returns alpha, which is 0 in the background.
        pixels = np.empty((height, width, 4), np.uint8)
        GL.glReadPixels(0, 0, width, height, GL.GL_RGBA, GL.GL_UNSIGNED_BYTE, pixels)
        return cv2.flip(pixels, 0)
