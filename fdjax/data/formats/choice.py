"""Which format a dataset has."""

from fdjax.config.data import DataSettings
from fdjax.data.formats.lerobot_metadata import INFO
from fdjax.data.formats.lerobot_reader import LeRobotReader
from fdjax.data.formats.protocol import Reader
from fdjax.errors import UserError
from fdjax.storage.sources import Source


def open_reader(source: Source, settings: DataSettings) -> Reader:
    if source.stamp(INFO):
        return LeRobotReader(source)
    folders = rlds_folders(source)
    if not folders:
        raise UserError(
            f"{source} is not a LeRobot dataset, since {INFO} is missing, and not RLDS, which has a "
            "dataset_info.json. Give the folder that holds one of them."
        )
    if len(folders) > 1:
        raise UserError(f"{source} holds several RLDS datasets: {', '.join(folders[:10])}. Give one of them.")
    from fdjax.data.formats.rlds_reader import RldsReader  # Importing tensorflow-datasets takes seconds.

    return RldsReader(source, folders[0], settings)


def rlds_folders(source: Source) -> list[str]:
    """Itself, as "", or else the nearest, down to NAME/CONFIG/VERSION/. Each of those ends in a slash."""
    folders = [""]
    for _ in range(3):
        if any(source.stamp(f"{folder}dataset_info.json") for folder in folders):
            break
        folders = [
            f"{folder}{name}/" for folder in folders for name in source.entries(folder)[0] if name[0] != "."
        ]
    return [folder for folder in folders if source.stamp(f"{folder}dataset_info.json")]
