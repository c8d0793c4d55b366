"""Start Streamlit on the page, with settings that keep it private."""

import importlib.util
import json
import runpy
import sys
from pathlib import Path

from pmlfit.course.live.controls import Overrides
from pmlfit.errors import InputError

# Flags take precedence over a user's own Streamlit configuration.
STREAMLIT_FLAGS = (
    "--server.address=127.0.0.1",
    "--server.allowedHosts=127.0.0.1",  # with the next, stops DNS rebinding
    "--server.allowedHosts=localhost",
    "--browser.gatherUsageStats=false",
    "--server.showEmailPrompt=false",
    "--client.showErrorLinks=false",  # they would send an error's text to a search engine
    "--client.toolbarMode=minimal",
    "--server.fileWatcherType=none",  # the page watches the lesson itself
    "--runner.magicEnabled=false",
    "--theme.primaryColor=#0072B2",
)


def serve_lesson(script: Path, overrides: Overrides, port: int | None) -> None:
    """Serve a lesson on the loopback interface until the process is interrupted.

    Parameters
    ----------
    script : Path
    overrides : dict
        The flags of the first run, as {setting: arguments}.
    port : int or None
        None takes the first free port from Streamlit's default.
    """
    if importlib.util.find_spec("streamlit") is None:
        raise InputError("pmlfit serve needs Streamlit. Run: python -m pip install streamlit")
    page = Path(__file__).with_name("page.py")
    port_flags = [] if port is None else [f"--server.port={port}"]
    page_arguments = ["--", str(script), json.dumps(overrides)]
    sys.argv = ["streamlit", "run", str(page), *STREAMLIT_FLAGS, *port_flags, *page_arguments]
    runpy.run_module("streamlit", run_name="__main__")
