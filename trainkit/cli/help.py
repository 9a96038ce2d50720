"""The text of `trainkit --help`."""

import textwrap

COMMANDS = {
    "train": "Train a model; with -m, a sweep of them",
    "init": "Write a small project of your own to start from",
    "resume": "Continue or extend a run or a sweep, from its folder",
    "check": "Inspect the config, the data and one step, without starting a run",
    "audit": "Find wrong labels, near-duplicates and outliers in the data",
    "find-lr": "Try a range of learning rates, and suggest one",
    "eval": "Measure saved weights on a split",
    "predict": "Run saved weights on new files",
    "chat": "Talk with a chat model: a run's, or one from Hugging Face",
    "export": "Write a checked, portable model",
    "serve": "Answer HTTP requests with a trained model",
    "compare": "Rank runs and sweeps in a table",
    "report": "Write a run's report.html",
    "doctor": "Find out whether this machine, or this job's nodes, can be trusted with a run",
    "list": "List the registered components",
    "describe": "Show a component's options as commented YAML",
}

_EXAMPLES = """\
Examples:
  trainkit train
  trainkit train data=fashion_mnist optimizer=adamw trainer.epochs=4 +hooks=[ema]
  trainkit train ~/photos trainer.time_budget=10min
  trainkit train trainer.processes=2
  trainkit train -m optimizer.lr=0.01,0.1 seed=0,1,2
  trainkit train --cfg job
  trainkit predict runs/probe new_photos/ --output predictions.csv

Shell completion: eval "$(trainkit -sc install=bash)"
See trainkit COMMAND --help for a command's options."""


def overview() -> str:
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    return f"usage: trainkit COMMAND [overrides] [options]\n\nCommands:\n{commands}\n\n{config_groups()}\n\n{_EXAMPLES}"


def config_groups() -> str:
    from trainkit.config.application import Application

    lines = [
        textwrap.fill(", ".join(options), 96, initial_indent=f"  {name:<12}", subsequent_indent=" " * 14)
        for name, options in Application().groups().items()
    ]
    return "\n".join(["Config groups (choose with GROUP=NAME; add hooks with +hooks=[a,b]):", *lines])
