"""The recommendation as KEY=VALUE lines, which `.deepspeed_env` and `docker --env-file` take as they stand."""

from __future__ import annotations

from preflight.model.report import Recommendation


def dotenv_obstacle(recommended: Recommendation) -> str:
    """Return why such a file cannot hold these settings, or nothing."""
    if varying := sorted({name for values in recommended.node_env.values() for name in values}):
        return f"a dotenv file has one value for all nodes, and they need different values of {', '.join(varying)}"
    if recommended.unset:
        return f"a dotenv file cannot unset a variable, and the job must not have {', '.join(recommended.unset)}"
    if broken := [name for name, value in recommended.env.items() if "\n" in value]:
        return f"a dotenv file cannot hold the line break in {', '.join(broken)}"
    return ""


def dotenv_lines(recommended: Recommendation) -> list[str]:
    """Return the lines. Both readers would take quotes as part of a value, and DeepSpeed fails on a comment."""
    return [f"{name}={value}" for name, value in recommended.env.items()]
