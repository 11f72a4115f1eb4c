"""The ranks of a running job, grouped by where they are."""

from __future__ import annotations

from rich.text import Text

from preflight.checks.hangs.blame import spell_ranks
from preflight.hosts import brief
from preflight.model.report import Report
from preflight.render.lines import wrapped
from preflight.text import count, group_by

_GROUPS_SHOWN = 8


def rank_lines(report: Report, width: int) -> list[Text]:
    """List the rarest places first. Findings that name a place in their evidence need no list."""
    if any(finding.code.startswith("hang.") for finding in report.findings):
        return []
    groups = sorted(group_by(report.job_ranks, lambda rank: (rank.state, rank.where)).values(), key=len)
    lines = []
    for group in groups[:_GROUPS_SHOWN]:
        ranks, nodes = spell_ranks(own.rank for own in group), brief((own.node for own in group), 24)
        where = f" ({group[0].where})" if group[0].where else ""
        lines += wrapped(f"{ranks.capitalize()} on {nodes}: {group[0].state}{where}", width)
    if rest := groups[_GROUPS_SHOWN:]:
        lines.append(Text(f"and {count(len(rest), 'more place')}; --format json has them all"))
    return lines
