"""The Streamlit script of `pmlfit serve`. Streamlit runs it from the top on every interaction."""

import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import streamlit as st
from PIL import Image
from streamlit.delta_generator import DeltaGenerator

from pmlfit.course.cells import Cell, isolate_equations
from pmlfit.course.live.client import LessonRun, WorkerClient
from pmlfit.course.live.controls import Control, Overrides, build_arguments
from pmlfit.errors import quote_argument

POLL_SECONDS = 0.1  # how soon a save is noticed, and a new value ends the wait for a long run
FIGURE_SCALE = 0.5  # figures are drawn for a projector; at this scale several fit in a row
SETTINGS_SUMMARY = re.compile(r"\ASettings: .*\n(  .*\n)*")
PAGE_STYLE = """<style>
[data-testid="stMainBlockContainer"] {padding: 2rem 3rem}
[data-testid="stSidebar"] [data-testid="stVerticalBlock"] {gap: 0.3rem}
[data-testid="stHeader"] {background: none}
h1 {font-size: 2rem !important}
pre code {font-size: 0.8rem !important}
[data-testid="stMain"] [data-testid="stVerticalBlock"] {gap: 0.5rem}
</style>"""

state = st.session_state


@st.cache_resource(show_spinner=False)
def get_client(script: str) -> WorkerClient:
    return WorkerClient(Path(script))


def format_command(script: Path, run: LessonRun) -> str:
    """Return the command line that reproduces `run` from the server's working directory."""
    path = script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script
    return " ".join(map(quote_argument, ["python", path.as_posix(), *run.arguments]))


def escape_markdown(text: str) -> str:
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text)


def set_override(control: Control, key: str) -> None:
    """Record the value of the widget `key`. The default, or an empty box, removes the flag."""
    values = control.split_arguments(str(state[key]))
    if values in ([], control.split_arguments(control.default)):
        state.overrides.pop(control.name, None)
    else:
        state.overrides[control.name] = values


def reset_overrides() -> None:
    state.overrides = {}


def render_control(control: Control, overrides: Overrides) -> None:
    """Draw the widgets of one setting, showing the value that the run uses."""
    text = " ".join(overrides.get(control.name, [control.default])) or "True"  # a bare switch
    label = control.name

    def bind_widget(kind: str, value: object) -> dict[str, Any]:
        key = f"{kind}-{control.name}"
        state[key] = value
        return {"key": key, "on_change": set_override, "args": (control, key)}

    comment = escape_markdown(control.comment) or None
    options = list(control.options)
    if control.kind == "checkbox":
        st.checkbox(label, help=comment, **bind_widget("checkbox", text.lower() == "true"))
    elif control.kind == "choice":
        options = list(dict.fromkeys([*options, text]))
        st.selectbox(label, options, help=comment, **bind_widget("choice", text))
    elif control.kind == "text" or len(options) < 2:
        st.text_input(label, help=comment, **bind_widget("box", text))
    else:
        try:
            value = float(text)
        except ValueError:
            value = float(control.default)
        nearest = min(options, key=lambda option: abs(float(option) - value))
        slider_column, box_column = st.columns([2, 1], vertical_alignment="center")
        slider_column.select_slider(label, options, help=comment, **bind_widget("slider", nearest))
        box_column.text_input(label, label_visibility="collapsed", **bind_widget("box", text))


def discard_outdated_overrides(controls: list[Control]) -> None:
    """Drop the flags of settings that a save has changed or removed, as the edit is the newer."""
    defaults = {control.name: control.default for control in controls}
    for control in state.controls:
        if defaults.get(control.name) != control.default:
            state.overrides.pop(control.name, None)
    state.controls = controls


def get_current_run(client: WorkerClient) -> LessonRun:
    """Return the run for the present flags and source, which is started if there is none."""
    run: LessonRun | None = state.run
    arguments = build_arguments(state.overrides)
    if run is not None and run.arguments == arguments and not run.is_stale():
        return run
    if run is not None and run.is_done and not run.is_failed:
        state.previous_run = run
    run = state.run = client.start_run(arguments)
    return run


def iter_updates(run: LessonRun) -> Iterator[None]:
    """Yield now and after each of the run's events, until it is done."""
    seen_count = -1
    while True:
        is_done = run.is_done
        event_count = run.wait_for_event(seen_count, POLL_SECONDS)
        # Reading the session state is also what lets Streamlit stop this script for a newer one.
        if state.run.is_stale():
            st.rerun()
        if event_count > seen_count:
            yield
        if is_done:
            return
        seen_count = event_count


def find_previous_text(cell: Cell, index: int) -> str | None:
    """Return what the same cell printed in the previous run, matched by title if it has one."""
    previous: LessonRun | None = state.previous_run
    if previous is None:
        return None
    for other_index, other in enumerate(previous.cells):
        if other.title == cell.title and (cell.title or other_index == index):
            return previous.outputs[other_index].text
    return ""


def format_text(text: str) -> str:
    """Return a cell's text without the list of settings, which the controls show."""
    return SETTINGS_SUMMARY.sub("", text).strip("\n")


def create_text_slot(previous_text: str | None) -> DeltaGenerator:
    """Return the placeholder for a cell's text, with the previous run's text beside it."""
    if previous_text is None:
        return st.empty()
    current_column, previous_column = st.columns(2)
    current_column.caption("This run")
    previous_column.caption("Previous run")
    previous_column.code(format_text(previous_text), language=None, wrap_lines=True)
    return current_column.empty()


def render_output(run: LessonRun, index: int) -> None:
    """Draw one code cell's text and figures as they arrive.

    Streamlit keeps the last run's elements until they are overwritten, so the page doesn't jump.
    """
    text_slot = None
    gallery = None
    shown_text = ""
    shown_figure_count = 0
    for _ in iter_updates(run):
        with run.condition:
            text = format_text(run.outputs[index].text)
            figures = list(run.outputs[index].figures.values())
            is_complete = run.current_cell > index
        if text != shown_text:
            text_slot = text_slot or create_text_slot(find_previous_text(run.cells[index], index))
            text_slot.code(text, language=None, wrap_lines=True)
            shown_text = text
        for figure in figures[shown_figure_count:]:
            gallery = gallery or st.container(horizontal=True)
            width = round(FIGURE_SCALE * Image.open(io.BytesIO(figure)).width)
            gallery.container(width=width).image(figure, width="stretch", output_format="PNG")
        shown_figure_count = len(figures)
        if is_complete:
            return


@st.fragment(run_every=POLL_SECONDS)
def rerun_on_save() -> None:
    if state.run.is_stale():
        st.rerun()


def render_page(script: Path, initial_overrides: Overrides) -> None:
    st.set_page_config(script.stem, layout="wide", initial_sidebar_state=360)
    st.html(PAGE_STYLE)
    if "overrides" not in state:
        state.overrides = initial_overrides
        state.controls = []
        state.run = None
        state.previous_run = None

    client = get_client(str(script))
    run = get_current_run(client)
    for _ in iter_updates(run):
        if run.controls is not None:
            discard_outdated_overrides(run.controls)
            break
    if run.arguments != build_arguments(state.overrides):
        st.rerun()
    with st.sidebar:
        for control in state.controls:
            render_control(control, state.overrides)
        st.button("Reset to the script's values", on_click=reset_overrides)

    header = st.container(key="header")
    header.code(format_command(script, run), language="shell", wrap_lines=True)
    status = header.empty()
    status.caption("Running...")
    for index, cell in enumerate(run.cells):
        if cell.is_markdown:
            st.markdown(isolate_equations(cell.text))
        else:
            render_output(run, index)
    for _ in iter_updates(run):
        pass

    summary = f"{'Failed' if run.is_failed else 'Ran'} in {run.seconds:.1f} s."
    if state.previous_run is not None:
        summary += " Previous run: " + escape_markdown(format_command(script, state.previous_run))
    status.caption(summary)
    if run.errors:
        with header:
            st.error("The lesson failed." if run.is_failed else "The lesson wrote to stderr.")
            st.code(run.errors, language=None, wrap_lines=True)
    rerun_on_save()


if __name__ == "__main__":
    render_page(Path(sys.argv[1]), json.loads(sys.argv[2]))
