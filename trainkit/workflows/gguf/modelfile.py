"""Ollama's Modelfile. Its template is in Go's language, and is pieced together from what the model's own writes."""

import json
import re
from collections.abc import Callable, Sequence

from trainkit.data.columns.chat import Message
from trainkit.data.readers.rows import BadRow

_SYSTEM = "Qx7system"
_TURN = re.compile(r"Qx7turn\d")


def modelfile(name: str, template: str | None, stops: Sequence[str], temperature: float) -> str:
    """Without a template, Ollama goes by the one in the GGUF file."""
    lines = [f"FROM ./{name}", *([f'TEMPLATE """{template}"""'] if template else [])]
    lines += [f'PARAMETER stop "{stop}"' for stop in stops]
    return "\n".join([*lines, f"PARAMETER temperature {temperature:g}", "PARAMETER repeat_penalty 1", ""])


def go_template(prompt: Callable[[list[Message]], str]) -> str | None:
    """For chats of texts, without tools. None if `prompt` writes the turns in a way that this cannot follow."""
    try:
        (only, tail), (first, answer, middle, later_answer, last, later_tail) = (
            _gaps(prompt, count) for count in (1, 5)
        )
    except (BadRow, ValueError):
        return None
    if (answer, tail) != (later_answer, later_tail):
        return None
    # Some templates write the system message in front of the last question.
    question = _either("$first", _either("$last", only, first), _either("$last", last, middle))
    return (
        "{{ $first := true }}{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
        '{{ if eq .Role "user" }}' + question + "{{ $first = false }}{{ .Content }}{{ if $last }}" + tail + "{{ end }}"
        '{{ else if eq .Role "assistant" }}' + answer + "{{ .Content }}{{ end }}{{ end }}"
    )


def _gaps(prompt: Callable[[list[Message]], str], count: int) -> list[str]:
    """What stands around so many turns."""
    turns = [{"role": "assistant" if n % 2 else "user", "content": f"Qx7turn{n}"} for n in range(count)]
    plain = _TURN.split(prompt(turns))
    try:
        instructed = _TURN.split(prompt([{"role": "system", "content": _SYSTEM}, *turns]))
    except BadRow:  # it has no system role
        instructed = plain
    return [_either("$.System", _text(one), _text(other)) for one, other in zip(instructed, plain, strict=True)]


def _text(written: str) -> str:
    parts = written.split(_SYSTEM)
    quoted = (
        f"{{{{ {json.dumps(part, ensure_ascii=False)} }}}}" if re.search('{|"""', part) else part for part in parts
    )
    return "{{ $.System }}".join(quoted)


def _either(condition: str, one: str, other: str) -> str:
    return one if one == other else f"{{{{ if {condition} }}}}{one}{{{{ else }}}}{other}{{{{ end }}}}"
