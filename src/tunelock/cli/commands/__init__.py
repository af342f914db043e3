"""The table of commands. Each is a function of its name, in a module of its name.

A command's docstring is its own `--help`, and its line here is in `tunelock --help`. Its module is
imported only when it is called.
"""

PURPOSE = "One spec in, a fine-tuned model and a verdict out."

COMMANDS = {
    "init": "Write a working example.",
    "plan": "Say what `run` would do, check everything, and give the cost.",
    "run": "Train and evaluate a model. Always safe to run again.",
    "runs": "List runs.",
    "show": "Show one run: its state, verdict and attempts.",
    "logs": "Print a run's log.",
    "cancel": "Stop a run after a checkpoint.",
    "why": "Say why a run failed, and what to change.",
    "data": "Check a data file, or print its normalised rows.",
    "eval": "Evaluate a model or a checkpoint without training.",
    "ask": "Show what the base and the tuned model answer.",
    "predict": "Run a file of prompts through a model.",
    "scores": "List a run's evaluated rows, with both answers and scores.",
    "compare": "Show how runs differ in their settings and scores.",
    "sweep": "Train a grid or a sample of settings, and compare them.",
    "report": "Write a run's HTML report, or a summary in Markdown.",
    "export": "Make merged weights, GGUF files or a model.tar.gz of a run.",
    "promote": "Give a passing run an alias, such as production.",
    "publish": "Publish a model that has passed its gate.",
    "ui": "Start the Prefect UI, or stop its server.",
    "serve": "Offer specs in the Prefect UI, and run their schedules.",
    "reconcile": "Finish runs that nobody waits for, and report stray jobs.",
    "gc": "Free disk space, after showing what would go.",
    "stores": "List the stores that were used, or forget one.",
    "schema": "Print the JSON Schema of a spec, for an editor.",
    "stack": "Print the CloudFormation template for SageMaker.",
    "completion": "Print a script that completes commands in your shell.",
}


def overview() -> str:
    """Return the text of `tunelock --help`."""
    width = max(map(len, COMMANDS))
    return "\n".join(
        [
            f"Usage: tunelock COMMAND\n\n{PURPOSE}\n\nCommands:",
            *(f"  {name:<{width}}  {summary}" for name, summary in COMMANDS.items()),
            "\n`tunelock COMMAND --help` gives its arguments, and `--version` the version.",
        ]
    )
