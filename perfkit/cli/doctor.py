"""`doctor`: check the backends, and the machine's sources of noise."""

from perfkit.cli import options, output
from perfkit.processes.noise import sources_of_noise
from perfkit.report.progress import showing_progress
from perfkit.report.tables.tools import doctor_page
from perfkit.tuning.health import probe_backends


def doctor(format: options.FormatOption = options.Format.TABLE) -> None:
    """Check each backend, and list this machine's sources of noise. It changes nothing."""
    sources = sources_of_noise()  # before the probes add to the load
    with showing_progress() as observer:
        result, backends = probe_backends(observer)
    output.print_page(doctor_page(result.machine, backends, sources), format)
