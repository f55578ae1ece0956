"""Where a scan's labels come from, and which registrations that and the output spaces need."""

from dataclasses import replace
from pathlib import Path

from bids_petquant.core.errors import DataError, MissingInputError, UsageError
from bids_petquant.core.settings import ScanSettings
from bids_petquant.dataset.atlas import DEFAULT_ATLAS, DEFAULT_SPACE, AtlasFiles
from bids_petquant.dataset.derivatives import File, SubjectFiles
from bids_petquant.dataset.images import read_header
from bids_petquant.dataset.labels import freesurfer_names, read_names
from bids_petquant.dataset.names import Entities, parse_name, sibling
from bids_petquant.planning.plan import Anatomy, Labels, Pet
from bids_petquant.planning.sources import Context, label_table, seg_of


def plan_labels(
    context: Context, entities: Entities, settings: ScanSettings, image: File | None
) -> tuple[Labels, Anatomy]:
    """The labels from `image`, or else from FreeSurfer or an atlas, and what they are drawn on."""
    if image:
        if not (table := label_table(image)):
            raise MissingInputError(
                "is missing; list each label's index and name in it", sibling(image.path, ".tsv")
            )
        seg = seg_of(image.entities) or image.entities.get("desc", "labels")
        on_t1w = image.anatomical or image.entities.get("space") == "T1w"
        labels = Labels(seg, read_names(table), image.path, "T1w" if on_t1w else "pet")
        read_header(image.path)
        return labels, Anatomy()
    if (subjects := context.settings.fs_subjects_dir) and not asks_for_atlas(settings):
        return _freesurfer(subjects, entities)
    others = any(file.suffix in ("dseg", "tacs") for file in context.derived.files)
    given = context.settings.derivatives and (others or not context.derived.files)
    if (given or settings.seg) and not asks_for_atlas(settings):
        wanted = f"seg-{settings.seg}" if settings.seg else "seg-X"
        raise MissingInputError(
            f"the derivatives have no {wanted}_dseg image for this scan; add one, pass "
            f"--regions-only to fit a table of curves, or --seg {DEFAULT_ATLAS} for the atlas"
        )
    anatomy = _with_atlas(context, Anatomy(), settings)
    assert anatomy.atlas
    return Labels(anatomy.atlas.name, anatomy.atlas_names, lies_on="template"), anatomy


def asks_for_atlas(settings: ScanSettings) -> bool:
    return settings.atlas is not None or settings.seg == DEFAULT_ATLAS


def plan_alignment(
    context: Context,
    entities: Entities,
    settings: ScanSettings,
    pet: Pet,
    labels: Labels,
    anatomy: Anatomy,
) -> Anatomy:
    """Complete `anatomy` with what carries the labels to the PET and the maps to their spaces."""
    if labels.image and bool(read_header(labels.image).code) != bool(
        read_header(pet.files[0]).code
    ):
        raise DataError(
            f"only one of it and {pet.files[0].name} states an orientation, so left and right are "
            "in doubt; convert the other again",
            labels.image,
            "sform_code",
        )
    asked = () if settings.regions_only else settings.output_spaces
    named = {"mni": DEFAULT_SPACE, "t1w": "T1w", "anat": "T1w"}
    spaces = dict.fromkeys(named.get(space.casefold(), space) for space in asked)
    anatomy = replace(anatomy, spaces=tuple(space for space in spaces if space != pet.space))
    for space in (space for space in anatomy.spaces if space != "T1w"):
        if pet.preprocessed and (transform := _petprep_transform(context, entities, space)):
            anatomy = replace(anatomy, transforms=anatomy.transforms | {space: transform})
        elif space == _space_of(settings):
            anatomy = anatomy if anatomy.atlas else _with_atlas(context, anatomy, settings)
        else:
            raise UsageError(
                f"nothing leads to the space {space}; give --output-spaces T1w, "
                f"{_space_of(settings)} or a space that PETPrep has a transform to"
            )
    needs_t1w = labels.lies_on == "T1w" or "T1w" in anatomy.spaces or anatomy.transforms
    if not (needs_t1w or anatomy.atlas):
        return anatomy
    derived = context.derived.where(desc="preproc", space=None).anatomy(entities, "T1w")
    raw = context.filtered("t1w", context.raw.files)
    found = derived or SubjectFiles(raw).anatomy(entities, "T1w")
    rigid = context.derived.where(**{"from": "petref", "to": "T1w"}).of_scan(
        entities, "xfm", ".txt"
    )
    if anatomy.t1w is None and pet.space == "T1w":
        anatomy = replace(anatomy, to_t1w="aligned")
    elif anatomy.t1w is None and pet.preprocessed and rigid:
        anatomy = replace(anatomy, to_t1w=rigid[0].path)
    elif anatomy.t1w or found:
        anatomy = replace(anatomy, to_t1w="register")
    if anatomy.to_t1w == "register" or anatomy.atlas or "T1w" in anatomy.spaces:
        anatomy = replace(anatomy, t1w=anatomy.t1w or next((file.path for file in found), None))
    if anatomy.t1w is None and (anatomy.to_t1w is None or "T1w" in anatomy.spaces) and needs_t1w:
        raise MissingInputError(
            f"sub-{entities['sub']} has no anat/*_T1w image, which labels or maps in its space need"
        )
    for path in (anatomy.t1w, pet.files[0]):
        if path and not read_header(path).code:
            raise DataError(
                "states no orientation, so left and right are unknown; convert it again",
                path,
                "sform_code",
            )
    return anatomy


def _freesurfer(subjects: Path, entities: Entities) -> tuple[Labels, Anatomy]:
    subject = f"sub-{entities['sub']}"
    names = (f"{subject}_ses-{entities.get('ses')}", subject, entities["sub"])
    folder = next((subjects / n for n in names if (subjects / n).is_dir()), subjects / subject)
    image, t1w = folder / "mri" / "aparc+aseg.mgz", folder / "mri" / "orig.mgz"
    read_header(image)
    return Labels("aparcaseg", freesurfer_names(), image, "T1w"), Anatomy(t1w=t1w)


def _space_of(settings: ScanSettings) -> str:
    if not settings.template:
        return DEFAULT_SPACE
    return parse_name(settings.template).entities.get("tpl") or "template"


def _with_atlas(context: Context, anatomy: Anatomy, settings: ScanSettings) -> Anatomy:
    files = _atlas_files(context, settings)
    read_header(files.template)
    read_header(files.labels)
    return replace(anatomy, atlas=files, atlas_names=read_names(files.table))


def _atlas_files(context: Context, settings: ScanSettings) -> AtlasFiles:
    if not settings.atlas:
        if settings.template:
            raise UsageError("--template needs --atlas, the labels that are drawn on it")
        return context.default_atlas()
    template = settings.template or context.default_atlas().template
    name = settings.seg or seg_of(parse_name(settings.atlas).entities) or "custom"
    table = sibling(settings.atlas, ".tsv")
    return AtlasFiles(template, settings.atlas, table, name, _space_of(settings))


def _petprep_transform(
    context: Context, entities: Entities, space: str
) -> tuple[Path, Path] | None:
    found = context.derived.where(**{"from": "T1w", "to": space}).anatomy(
        entities, "xfm", ".h5", ".txt"
    )
    there = context.derived.where(space=space)
    grids = there.of_scan(entities, "petref") or there.anatomy(entities, "T1w")
    if not (found and grids):
        return None
    read_header(grids[0].path)
    return found[0].path, grids[0].path
