from perfkit.cli import options, output
from perfkit.results.model import Settings


@options.with_settings
def profile(
    settings: Settings,
    suite: options.SuiteArgument = None,
    path: options.Output = None,
    force: options.Force = False,
    format: options.FormatOption = options.Format.TABLE,
) -> None:
    """Show the hot spots of one case's timed statements, and save the profile."""
    from perfkit.commands.profile import find_hot_spots
    from perfkit.commands.recording import fresh_path
    from perfkit.report.of_tools import profile_page
    from perfkit.report.progress import showing_progress

    loaded = output.open_suite(suite)
    path = path or fresh_path(loaded.name, ".prof")
    with showing_progress() as observer:
        name, spots = find_hot_spots(loaded, settings, observer, path, overwrite=force)
    output.print_page(profile_page(name, spots), format)
    output.say(f"saved {path}; pstats, snakeviz and tuna open it")
