"""YAML 1.2 as plain data, within limits, with the line of every key."""

import io
import re

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from pmle.errors import Key, PmleError, dotted

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_ALIASED = 10_000  # values that aliases may add, once expanded
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
# The keys under `data` whose values name columns.
_NAMES = ("observed", "weights", "event", "group_by", "columns", "id", "cluster", "labels")


class _Constructor(SafeConstructor):
    """The 1.2 core schema has no dates, so `2024-01-31` stays text."""

    def construct_object(self, node: Node, deep: bool = False) -> object:
        try:
            return super().construct_object(node, deep)
        except (LookupError, ValueError):
            kind = str(node.tag).rpartition(":")[2]
            problem = f"{str(node.value)[:40]!r} is not a valid {kind}"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from None


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class _Representer(SafeRepresenter):
    """Left to itself, ruamel writes some text, such as `??` in a list, that it cannot read."""

    def represent_text(self, text: str) -> ScalarNode:
        is_simple = re.fullmatch(r"\w[\w ./()+*,;-]*", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_simple else '"')


_Representer.add_representer(str, _Representer.represent_text)


def parse(text: str | bytes, source: str) -> tuple[object, dict[Key, int]]:
    """The document's value, and the line on which each of its keys stands."""
    if len(text) > MAX_BYTES:
        raise PmleError(
            f"{source}: a config may hold {MAX_BYTES // 1024} KiB, and this is larger. "
            "Move the data to a file and name it in data.path."
        )
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.max_depth = MAX_DEPTH
    try:
        root = _compose(yaml, text, source)
        if root is None:
            return None, {}
        lines = _key_lines(root, source)
        return yaml.constructor.construct_document(root), lines
    except MaxDepthExceededError:
        raise _too_deep(source) from None
    # ruamel meets some misused tags, such as !!omap, with an assertion.
    except (YAMLError, ValueError, TypeError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise PmleError(
            f"{place}: this is not plain YAML: {problem}. Save it as UTF-8, indent with spaces, "
            "close each bracket, and quote text that holds a colon or starts with a symbol."
        ) from None


def _compose(yaml: YAML, text: str | bytes, source: str) -> Node | None:
    try:
        return yaml.compose(text)
    except AssertionError:  # how ruamel refuses a version
        raise PmleError(
            f"{source}: its %YAML line names an unknown version. A config is YAML 1.2; remove "
            "that line."
        ) from None


def _too_deep(source: str) -> PmleError:
    return PmleError(f"{source}: values are nested more than {MAX_DEPTH} deep. Flatten them.")


def _is_name(path: Key) -> bool:
    is_in_data = len(path) > 1 and path[0] == "data" and path[1] in _NAMES
    return is_in_data or path[-1:] == ("column",)


def _key_lines(root: Node, source: str) -> dict[Key, int]:
    lines: dict[Key, int] = {}
    seen: set[int] = set()
    aliased = 0
    pending: list[tuple[Key, Node]] = [((), root)]
    while pending:
        path, node = pending.pop()
        aliased += id(node) in seen
        seen.add(id(node))
        if aliased > MAX_ALIASED:
            raise PmleError(
                f"{source}: aliases expand to more than {MAX_ALIASED:,} values. Use fewer aliases."
            )
        if isinstance(node, ScalarNode) and _is_name(path) and node.tag in _NUMBER_TAGS:
            node.tag = "tag:yaml.org,2002:str"  # the column 1.10 is not the column 1.1
        if len(path) > MAX_DEPTH:
            raise _too_deep(source)
        if isinstance(node, SequenceNode):
            for position, item in enumerate(node.value):
                lines[(*path, position)] = item.start_mark.line + 1
                pending.append(((*path, position), item))
        elif isinstance(node, MappingNode):
            for name, value in node.value:
                line = name.start_mark.line + 1
                if not isinstance(name.value, str):
                    raise PmleError(f"{source}, line {line}: a key must be a name. Quote it.")
                key = (*path, name.value)
                if key in lines:
                    raise PmleError(
                        f"{source}, line {line}: duplicate key '{dotted(key)}', first given on "
                        f"line {lines[key]}. Keep one of them."
                    )
                lines[key] = line
                pending.append((key, value))
    return lines


def inline(value: object) -> str:
    """On one line, to stand after a key."""
    return dump({"key": value}, is_flow=True).removeprefix("{key: ").removesuffix("}\n")


def dump(value: object, is_flow: bool = False) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.width = MAX_BYTES  # folding a line can add a space to quoted text
    yaml.default_flow_style = is_flow or None
    yaml.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    yaml.dump(value, text)
    return text.getvalue()
