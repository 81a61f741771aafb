"""`cnncalc profile`: plans the rows, measures each, and holds it to the budgets and the baseline."""

from cnncalc.analysis.batch_statistics import values_per_channel
from cnncalc.analysis.report import Report
from cnncalc.analysis.roofline import Ceilings
from cnncalc.commands.budgets import BUDGETS
from cnncalc.commands.measuring import Progress
from cnncalc.commands.profile.plan import Plan
from cnncalc.commands.profile.result import Profile, Row
from cnncalc.commands.profile.run_row import Bench
from cnncalc.commands.profile.settings import Settings
from cnncalc.readers.model import Model
from cnncalc.readers.pytorch.state import fp32_precision
from cnncalc.runtime.ceilings import measure_bytes_per_s, measure_flops_per_s
from cnncalc.runtime.device import default_device, open_device

_MOST_MEASUREMENTS = 3  # of a row that seems too slow


class Profiler:
    def __init__(self, plan: Plan, progress: Progress | None) -> None:
        self.plan = plan
        self.progress = progress
        self.settings = Settings(default_device())._replace(**plan.options).checked()
        self.device = open_device(self.settings.device)
        self.result = Profile(self.settings, plan.request, self.device.environment())
        self.rows = [(model, self._rows_of(model)) for model in plan.models]
        self._flops_per_s: dict[str, float] = {}
        self._bytes_per_s = 0.0
        if baseline := plan.baseline:
            self.result.max_slowdown = plan.max_slowdown
            self.result.cautions += baseline.check_environment(self.result.environment)
            for _, rows in self.rows:
                for row in rows:
                    baseline.check_row(row, plan.input_is_stated)
        if "device" not in plan.options and not self.settings.on_cuda:
            self.result.cautions.append("there is no CUDA device, so these are the CPU's figures")

    def _rows_of(self, model: Model) -> list[Row]:
        batches = self.settings.batch or (self.device.default_batch,)
        if not self.settings.batch and values_per_channel(model.graph(batches[0], training=True)) == 1:
            batches = (2,)  # batch norm cannot train on one value
        reports = [Report(model.graph(batch), model=model) for batch in batches]
        return [
            Row(report, self.settings.conditions(p), self.settings.layout_for(p))
            for report in reports
            for p in self.settings.precision
        ]

    def run(self) -> Profile:
        try:
            with self.device.current():
                for model, rows in self.rows:
                    bench = Bench(model, self.device, self.settings, self._announce, self._ceilings)
                    for row in rows:
                        self.result.rows.append(self._settled(bench, row))
        except KeyboardInterrupt:
            self.result.interrupted = True
        return self.result

    def _announce(self, activity: str) -> None:
        if self.progress:
            self.progress(activity, len(self.result.rows), sum(len(rows) for _, rows in self.rows))

    def _settled(self, bench: Bench, blank: Row) -> Row:
        """Noise only ever adds time, so a row is too slow only if it is every time."""
        row = self._measured(bench, blank)
        for attempt in range(2, _MOST_MEASUREMENTS + 1):
            if row.stop or not row.is_too_slow:
                break
            self._announce(f"{row.title} seems too slow: measurement {attempt} of {_MOST_MEASUREMENTS}")
            earlier, row = row, self._measured(bench, blank)
            if earlier.judgement and row.judgement:
                row.judgement = earlier.judgement.confirmed_by(row.judgement)
        return row

    def _measured(self, bench: Bench, blank: Row) -> Row:
        row = Row(blank.eval_report, blank.conditions, blank.layout)
        bench.measure(row)
        if row.timings:
            row.findings.append(row.roofline_finding())
        latency = row.timings["inference"].median_ms if row.timings else None
        peak = None if row.stop else row.budgeted_peak
        values = {"max_latency": latency, "max_memory": peak}
        row.budgets = [
            BUDGETS[key].judge(row.report.name, limit, values[key], row.batch, row.precision)
            for key, limit in self.plan.limits.items()
        ]
        if self.plan.baseline:
            row.judgement = self.plan.baseline.judge(row, self.plan.max_slowdown)
        return row

    def _ceilings(self, precision: str) -> Ceilings:
        """A device that emulates half precision may well do so by way of FP32, so that rate counts too."""
        for name in precision, "fp32":
            if name not in self._flops_per_s:
                self._announce(f"measuring the device's {name} rate")
                with fp32_precision(self.device.torch_device, tf32=name == "tf32"):
                    self._flops_per_s[name] = measure_flops_per_s(self.device, name)
        self._bytes_per_s = self._bytes_per_s or measure_bytes_per_s(self.device)
        return Ceilings(max(self._flops_per_s[precision], self._flops_per_s["fp32"]), self._bytes_per_s)
