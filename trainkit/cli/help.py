"""The text of `trainkit --help`."""

import textwrap

COMMANDS = {
    "train": "Train a model, or run a sweep with -m",
    "sample": "Write a tiny generated data set in the layout that a task expects",
    "init": "Write a small project of your own to start from",
    "resume": "Continue or extend a run or a sweep",
    "check": "Check the config and the data, and try a step, without starting a run",
    "audit": "Find wrong labels, near-duplicates and outliers in the data",
    "find-lr": "Try a range of learning rates, and suggest one",
    "eval": "Evaluate a trained model on a split",
    "predict": "Run a trained model on new files or texts",
    "chat": "Talk with a chat model that you trained, or with one from Hugging Face",
    "export": "Export a model to ONNX, GGUF or another format, and check the result",
    "serve": "Serve a trained model over HTTP",
    "compare": "Rank runs and sweeps, or score two runs on the same samples",
    "report": "Write a run's report.html",
    "doctor": "Test whether this machine, or every node of a job, trains correctly",
    "list": "List the registered components",
    "describe": "Show a component's options as commented YAML",
}

_EXAMPLES = """\
Examples:
  trainkit train
  trainkit train data=fashion_mnist optimizer=adamw trainer.epochs=4 +hooks=[ema]
  trainkit sample probe photos
  trainkit train photos trainer.time_budget=10min
  trainkit train trainer.processes=2
  trainkit train -m optimizer.lr=0.01,0.1 seed=0,1,2
  trainkit train --cfg job
  trainkit predict runs/probe photos/test --output predictions.csv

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
