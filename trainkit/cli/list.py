"""`trainkit list`."""

from argparse import ArgumentParser, Namespace

from trainkit.foundations import registry, terminal

EXAMPLES = """\
trainkit list
trainkit list optimizer
trainkit list model --import my_project
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", metavar="KIND", help=f"one of {', '.join(registry.KINDS)}")
    add_imports(parser)


def add_imports(parser: ArgumentParser) -> None:
    explanation = "first import this module, for the components that it registers"
    parser.add_argument("--import", dest="imports", action="append", default=[], metavar="MODULE", help=explanation)


def kind_named(typed: str) -> str:
    """`hooks` is the config group, `hook` the kind; take either."""
    kind = next((kind for kind in registry.KINDS if typed in (f"{kind}s", f"{kind}es")), typed)
    registry.check_kind(kind)
    return kind


def run(arguments: Namespace) -> None:
    registry.import_modules(arguments.imports)
    if arguments.kind is None:
        terminal.say(
            terminal.table((kind, ", ".join(registry.names(kind))) for kind in registry.KINDS if registry.names(kind))
        )
        terminal.say(f"\nFor a component's options: {terminal.command()} describe KIND NAME")
        return
    kind = kind_named(arguments.kind)
    from trainkit.assembly.description import headline

    terminal.say(terminal.table((name, headline(kind, name)) for name in registry.names(kind)))
