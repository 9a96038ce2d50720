"""`trainkit describe`."""

from argparse import ArgumentParser, Namespace

from trainkit.cli.list import add_imports, kind_named
from trainkit.foundations import registry

EXAMPLES = """\
trainkit describe optimizer sgd
trainkit describe model my_project.Net
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("kind", metavar="KIND", help=f"one of {', '.join(registry.KINDS)}")
    parser.add_argument("name", metavar="NAME", help="a registered name or an import path")
    add_imports(parser)


def run(arguments: Namespace) -> None:
    kind = kind_named(arguments.kind)
    registry.import_modules(arguments.imports)
    from trainkit.assembly.description import as_yaml

    print(as_yaml(kind, arguments.name))
