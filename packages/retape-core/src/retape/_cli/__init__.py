"""The command line."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import os

from retape._api.registry import CORE, registry


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m retape")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show versions, devices, plugins and the kernel cache")
    ops = commands.add_parser("ops", help="list ops, with their devices and derivative kernels")
    check = commands.add_parser("check", help="check values, gradients, layouts and errors")
    for command in (ops, check):
        command.add_argument("plugins", nargs="*", metavar="plugin", help="default: all of them")
    check.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:<index>")
    check.add_argument("--quick", action="store_true", help="touch each kernel once, no more")
    check.add_argument("--jobs", type=_positive, help="worker processes; default: one per core")
    check.add_argument(
        "--timeout", type=_positive, default=180, help="seconds that one check may take"
    )
    run = commands.add_parser(
        "run",
        help="run a PyTorch script, with torch and torchvision meaning retape",
        usage="%(prog)s script.py [ARGS ...]",
    )
    run.add_argument(
        "command_line", nargs=argparse.PARSER, metavar="script.py", help="and its arguments"
    )
    return parser


def main() -> int:
    parser = _parser()
    arguments = vars(parser.parse_args())
    command = arguments.pop("command")
    known = [CORE, *registry.plugin_names(), *registry.failures]
    if unknown := [name for name in arguments.get("plugins", ()) if name not in known]:
        if unknown[0] in registry.absent_plugins():
            parser.error(f"the plugin {unknown[0]!r} is absent; install retape-{unknown[0]}")
        parser.error(f"no plugin is named {unknown[0]!r}; choose from {', '.join(known)}")
    if command == "run" and not os.path.exists(script := arguments["command_line"][0]):
        parser.error(f"there is no script {script!r}")
    if command in ("ops", "check") and importlib.util.find_spec("retape_testing") is None:
        parser.error(f"{command} needs the conformance kit; install retape-testing")
    if command == "run" and importlib.util.find_spec("retape_torch") is None:
        parser.error("run needs the launcher; install retape-torch")
    module = "retape_torch._launcher" if command == "run" else f"{__name__}.{command}"
    return int(importlib.import_module(module).run(**arguments))
