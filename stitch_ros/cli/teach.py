"""`stitch teach`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Option

from stitch_ros.cli.bag_options import (
    BAG_PANEL,
    CameraAheadOption,
    CameraHeightOption,
    CameraPitchOption,
    MaskTopicOption,
    TopicOption,
    load_bag_settings,
)
from stitch_ros.cli.options import DriveType, NamespaceOption, ParamsOption, SeedOption
from stitch_ros.errors import InputError
from stitch_ros.extras import require_extra

if TYPE_CHECKING:
    from stitch_ros.training.from_mesh import MeshTrainingJob

KEYPOINT_PANEL = "Keypoint models"


def train_models(
    context: Context,
    source: Annotated[str | None, Argument(help="A built-in object, 'all', a mesh, or a directory of meshes.")] = None,
    name: Annotated[str | None, Option(help="The model's name; by default the file's.")] = None,
    size: Annotated[float | None, Option(help="Scale the object's longest side to this length, in metres.")] = None,
    up: Annotated[str | None, Option(help="The upward axis, y or z; estimated for a mesh.")] = None,
    camera_height: CameraHeightOption = None,
    drive: Annotated[
        DriveType, Option(help="holonomic: random views with exact poses. differential: a drive with odometry drift.")
    ] = "holonomic",
    library: Annotated[Path | None, Option(help="Directory for the models; by default the user library.")] = None,
    reports: Annotated[Path | None, Option(help="Directory for the reports; by default LIBRARY/reports.")] = None,
    again: Annotated[bool, Option("--again", help="Replace an existing model of the same name.")] = False,
    seed: SeedOption = 0,
    model: Annotated[
        Literal["keypoints", "autoencoder"] | None, Option(help="The type of model; by default chosen from the source.")
    ] = None,
    images: Annotated[
        Path | None, Option(help="A nerfstudio transforms.json of photographs.", rich_help_panel=KEYPOINT_PANEL)
    ] = None,
    extend: Annotated[
        bool, Option("--extend", help="Add the pass of --bag to the model --name.", rich_help_panel=KEYPOINT_PANEL)
    ] = False,
    origin: Annotated[
        str | None,
        Option(help="X,Y: move the object's origin to this point of its frame.", rich_help_panel=KEYPOINT_PANEL),
    ] = None,
    front: Annotated[
        float | None, Option(help="Make this azimuth, in degrees, the object's front.", rich_help_panel=KEYPOINT_PANEL)
    ] = None,
    bag: Annotated[Path | None, Option(help="A recorded drive past one object.", rich_help_panel=BAG_PANEL)] = None,
    box: Annotated[
        str | None, Option(help="X0,Y0,X1,Y1: its bounding box in the first frame.", rich_help_panel=BAG_PANEL)
    ] = None,
    sam: Annotated[
        str | None, Option(help="SAM 2.1's name on Hugging Face, or its directory.", rich_help_panel=BAG_PANEL)
    ] = None,
    image_topic: TopicOption = None,
    camera_info_topic: TopicOption = None,
    odom_topic: TopicOption = None,
    mask_topic: MaskTopicOption = None,
    camera_pitch: CameraPitchOption = 0.0,
    camera_ahead: CameraAheadOption = 0.0,
    params: ParamsOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Train an object's model from a bag, from photographs with poses, or from rendered views of a mesh."""
    from stitch_ros.config import validate_settings
    from stitch_ros.perception.library_paths import get_user_library

    library = library or get_user_library()
    reports = reports or library / "reports"
    frame = {key: value for key, value in {"origin": origin, "front": front}.items() if value is not None} or None
    locations = f"Saved in {library}; check its report in {reports}"
    if extend and (again or not bag):
        raise InputError("--extend adds the pass of --bag to an existing model, and cannot be combined with --again")
    if bag and not (source or images or size or up):
        from stitch_ros.training.bag_job import BagTrainingJob
        from stitch_ros.training.from_bag import train_from_bag

        settings = load_bag_settings(context, params, namespace)
        values: dict[str, object] = {
            "bag": bag,
            "name": name,
            "box": box,
            "sam": sam,
            "seed": seed,
            "options": settings.options,
        }
        values |= {"model": model, "extend": extend, "frame": frame, "odometry_noise": settings.stitcher}
        job = validate_settings(BagTrainingJob, values, "teach")
        print(f"{train_from_bag(job, library, reports, again, progress=True)}\n  {locations}")
    elif images and not (source or bag or box or params or sam or model == "autoencoder"):
        from stitch_ros.training.keypoints.jobs import ImageTrainingJob, train_from_images

        values = {"images": images, "name": name, "size": size, "up": up, "frame": frame}
        image_job = validate_settings(ImageTrainingJob, values, "teach")
        print(f"{train_from_images(image_job, library, reports, again, progress=True)}\n  {locations}")
    elif frame and name and not (source or bag or images or box or size or up):
        from stitch_ros.training.keypoints.assembly import ObjectFrame
        from stitch_ros.training.keypoints.jobs import change_object_frame

        summary = change_object_frame(name, validate_settings(ObjectFrame, frame, "teach"), library, reports)
        print(f"{summary}\n  {locations}")
    elif source and not (bag or images or box or params or frame or model == "keypoints"):
        require_extra("sim")
        from stitch_ros.simulation.scene import Shape
        from stitch_ros.training.from_mesh import MeshTrainingJob, find_sources

        shapes = [
            validate_settings(Shape, {"object": object_source, "name": name, "size": size, "up": up}, "teach")
            for object_source in find_sources(source)
        ]
        height_m = camera_height or MeshTrainingJob.camera_height_m
        jobs = [
            MeshTrainingJob(shape, library, height_m, drive, seed=seed, report_directory=reports) for shape in shapes
        ]
        _run_mesh_jobs(jobs, overwrite=again)
    else:
        raise InputError(
            "give either a built-in object or a mesh (with --size and --up) for an autoencoder, --images (with --size "
            "and --up) for a keypoint model, --bag (with --box and --params), or --name with --origin and --front"
        )


def _run_mesh_jobs(jobs: "list[MeshTrainingJob]", overwrite: bool) -> None:
    """Print each result as it arrives. A failed job does not stop the others; all failures are raised at the end."""
    from tqdm import tqdm

    from stitch_ros.training.from_mesh import run_training_jobs
    from stitch_ros.training.report import format_summary

    errors = []
    for result in run_training_jobs(jobs, overwrite):
        if result.metadata is None:
            errors.append(result.error)
        elif result.skipped:
            tqdm.write(f"{result.job.model_path.stem}: already trained, in {result.job.model_path}")
        else:
            locations = f"Saved {result.job.model_path}; its report is in {result.job.report_directory}"
            tqdm.write(f"{format_summary(result.metadata)}\n  {locations}")
    if errors:
        raise InputError("\nerror: ".join(errors))
