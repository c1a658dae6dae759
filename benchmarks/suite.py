"""The benchmarks that asv runs."""

import retape
from benchmarks.tasks import TASKS, modes_of


class Steps:
    """A one-element add, and each workload's training step."""

    params = (list(TASKS), list(modes_of(retape)))
    param_names = ("task", "mode")
    timeout = 600  # the first run compiles

    def setup(self, task: str, mode: str) -> None:
        self.step = TASKS[task](retape, "cpu", mode)
        for _ in range(3):
            self.step()

    def time_step(self, task: str, mode: str) -> None:
        self.step()

    def peakmem_step(self, task: str, mode: str) -> None:
        self.step()


class Tape:
    """Autograd's own cost: a long chain of one-element ops."""

    def setup(self) -> None:
        self.x = retape.ones(1, requires_grad=True)
        self.time_record_and_backward()

    def time_record_and_backward(self) -> None:
        y = self.x
        for _ in range(1000):
            y = y * self.x
        y.backward()


def timeraw_import() -> str:
    return "import retape"
