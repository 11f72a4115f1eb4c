"""Which of the running jobs the user means."""

from __future__ import annotations

from preflight.errors import InputError
from preflight.model.live.jobs import LiveJob
from preflight.text import count

_JOBS_SHOWN = 8


def _listed(jobs: list[LiveJob]) -> str:
    def described(job: LiveJob) -> str:
        script = next(filter(None, (member.process.script for member in job.members)), "a job")
        port = f"master port {job.ports[0]}" if job.ports else "no known master port"
        more = f" and {len(job.nodes) - 2:,} more" if job.nodes[2:] else ""
        slurm = f", Slurm job {job.slurm_id}" if job.slurm_id else ""
        return f"{script} with {port} ({count(len(job.ranks), 'rank')} on {','.join(job.nodes[:2])}{more}{slurm})"

    more = [f"and {len(jobs) - _JOBS_SHOWN:,} more"] if jobs[_JOBS_SHOWN:] else []
    return "; ".join([*map(described, jobs[:_JOBS_SHOWN]), *more])


def choose_job(jobs: list[LiveJob], user: int, *, port: int | None, slurm_id: str | None) -> LiveJob:
    """Return the one job that fits. Root sees those of all users, and its own come first. Raises InputError."""
    fitting = [job for job in jobs if (not port or port in job.ports) and (not slurm_id or slurm_id == job.slurm_id)]
    fitting = [job for job in fitting if job.members[0].process.user == user] or fitting
    if not fitting:
        wanted = f"has master port {port}" if port else f"belongs to Slurm job {slurm_id}"
        raise InputError(f"no running job {wanted}. These were found: {_listed(jobs)}")
    if fitting[1:]:
        has_own_ports = len({tuple(job.ports[:1]) for job in fitting}) == len(fitting)
        how = "--master-port" if has_own_ports else "--master-port, --job or a list of only its hosts"
        raise InputError(f"{len(fitting)} jobs are running: {_listed(fitting)}. Pick one with {how}")
    return fitting[0]
