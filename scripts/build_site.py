"""Build the manual, the executed lessons and the API into build/site. A broken link is an error."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from pmlfit.course.cells import isolate_equations
from pmlfit.course.handouts import find_lessons
from pmlfit.course.live.client import LessonRun, WorkerClient

ROOT = Path(__file__).parent.parent
SOURCE_DIRECTORY = ROOT / "build" / "site-source"
SITE_DIRECTORY = ROOT / "build" / "site"
API_MODULES = (
    "pmlfit",
    "Fisher",
    "pmlfit.separation",
    "pmlfit_sklearn",
    "PracticalMachineLearning",
    "pmlfit.course",
    "pmlfit.course.figures",
    "pmlfit.descent",
    "ising",
)


def run_lesson(script: Path) -> LessonRun:
    """Run a lesson with its default settings, and return what each cell printed and drew."""
    client = WorkerClient(script)
    with tempfile.TemporaryDirectory() as directory:
        run = client.start_run(["--output_dir", directory])
        while not run.is_done:
            run.wait_for_event(run.event_count)
        client.close()
    if run.is_failed:
        sys.exit(f"{script.name} failed:\n{run.errors}")
    return run


def write_lesson_page(name: str, run: LessonRun) -> None:
    directory = SOURCE_DIRECTORY / "lessons"
    directory.mkdir(exist_ok=True)
    blocks = []
    for cell, output in zip(run.cells, run.outputs, strict=True):
        if cell.is_markdown:
            blocks.append(isolate_equations(cell.text))
            continue
        title = f"# {cell.title}\n" if cell.title else ""
        blocks.append(f"```python\n{title}{cell.text}\n```")
        if text := re.sub("Saved in .*", "", output.text).strip("\n"):
            blocks.append(f"```text\n{text}\n```")
        for file_name, image in output.figures.items():
            (directory / f"{name}-{file_name}").write_bytes(image)
            blocks.append(f"![{file_name}]({name}-{file_name})")
    (directory / f"{name}.md").write_text("\n\n".join(blocks), encoding="utf-8")


def write_api_pages() -> None:
    directory = SOURCE_DIRECTORY / "api"
    directory.mkdir()
    for module in API_MODULES:
        page = f"{module}\n{'=' * len(module)}\n\n.. automodule:: {module}\n   :members:\n"
        (directory / f"{module}.rst").write_text(page, encoding="utf-8")


def format_toctree(caption: str, pages: list[str]) -> str:
    entries = "\n".join(dict.fromkeys(pages))
    return f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def main() -> int:
    for directory in (SOURCE_DIRECTORY, SITE_DIRECTORY):
        shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(ROOT / "docs", SOURCE_DIRECTORY / "docs")
    shutil.copytree(ROOT / "pmlfit" / "datasets", SOURCE_DIRECTORY / "pmlfit" / "datasets")
    shutil.copy(ROOT / "CHANGELOG.md", SOURCE_DIRECTORY)

    # The README's tables give the order, so a page that it omits is in no toctree, and fails.
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    lesson_names = re.findall(r"\| `Example_(\w+)\.py`", readme)
    manual_pages = re.findall(r"\]\(([\w/-]+)\.md\)", readme.partition("\n## Manual\n")[2])
    readme += format_toctree("Lessons", [f"lessons/{name}" for name in lesson_names])
    readme += format_toctree("Manual", manual_pages)
    readme += format_toctree("API", [f"api/{module}" for module in API_MODULES])
    (SOURCE_DIRECTORY / "index.md").write_text(readme, encoding="utf-8")
    for name, script in find_lessons().items():
        write_lesson_page(name, run_lesson(script))
    write_api_pages()

    sphinx = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning"]
    paths = ["--conf-dir", ROOT / "docs", SOURCE_DIRECTORY, SITE_DIRECTORY]
    exit_code = subprocess.run([*sphinx, *map(str, paths)], check=False).returncode
    if exit_code == 0:
        print(f"Open {SITE_DIRECTORY / 'index.html'}")
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
