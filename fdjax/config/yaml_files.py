"""YAML as people mean it: `1e-4` is a number, `010` is ten, and `10:40` is text.

Neither mode of ruamel.yaml (0.19) would spare these resolvers: YAML 1.1 reads `010` as eight and `10:40` as
640, and YAML 1.2 reads `no` as text and `2024-01-05` as a date. It does not limit aliases either.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from fdjax.errors import UserError
from fdjax.storage.files import read_typed_text

_MAX_FILE_BYTES = 1_000_000
_MAX_VALUES = 100_000
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        """Aliases of aliases let a few lines stand for billions of values."""
        nodes = [node]
        for item in nodes:
            if isinstance(item, yaml.MappingNode):
                nodes += [part for pair in item.value for part in pair]
            elif isinstance(item, yaml.SequenceNode):
                nodes += item.value
            if len(nodes) > _MAX_VALUES:
                raise yaml.YAMLError(f"it holds more than {_MAX_VALUES:,} values, which is the limit")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML keeps the last of two equal keys, which would drop a whole section without a word."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {
    first: [(tag, form) for tag, form in forms if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
    for first, forms in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(f"{_TAG}int", re.compile(r"[-+]?[0-9]+(_[0-9]+)*$"), None)
_Loader.add_implicit_resolver(
    f"{_TAG}float", re.compile(r"[-+]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"), None
)
_Loader.add_constructor(f"{_TAG}int", lambda _, node: int(node.value))


def read_yaml(path: Path) -> dict[Any, Any]:
    if path.is_file() and path.stat().st_size > _MAX_FILE_BYTES:
        raise UserError(f"{path} is over 1 MB, the limit for a YAML file. Check the path.")
    text = read_typed_text(path)
    try:
        tree = yaml.load(text, _Loader) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        odd_spaces = re.search("[\t\xa0]", text)
        fix = "Use plain spaces, not tabs or no-break spaces." if odd_spaces else "Correct it."
        raise UserError(f"{path} is not valid YAML: {cause}. {fix}") from None
    if not isinstance(tree, dict):
        raise UserError(f"{path} must hold settings by name, as lines of `name: value`.")
    return tree
