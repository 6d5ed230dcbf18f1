"""What each event of the log does to its step."""

from collections.abc import Callable
from typing import Any

from modeltop.analysis.step import Seen, Step
from modeltop.core import events as e
from modeltop.core.snapshot import Evidence, ModelInfo
from modeltop.core.text import file_name, mask_secrets, one_line
from modeltop.tasks.curve import Curve

# Other programs are built on these, and print their lines too.
LIBRARIES = ("llama.cpp", "transformers")
_HEEDED_WHILE_QUOTING = (
    e.Began, e.WorkBegan, e.Ready, e.Speed, e.Timings, e.Failure, e.Death, e.Status, e.Stamp, e.Progress,
)  # fmt: skip
# llama-cli has a server inside, which speaks first.
_CORRECTED_TASKS = (("perplexity", "kld"), ("serve", "generate"))
_MOST_CLUES = 12
_MOST_RATES = 256
_MOST_DEVICES = 256

Handler = Callable[[Step, Any, e.Found, float | None], None]


def apply(step: Step, found: e.Found, now: float | None) -> None:
    event, _, _, engine, task, uptime = found
    if uptime and uptime > (step.logged_seconds or 0):
        step.logged_seconds = uptime
    if step.quoting and not isinstance(event, _HEEDED_WHILE_QUOTING) and not _ends_quote(step, found):
        return
    if engine and engine != step.engine:
        if step.engine == "ds4" and engine in LIBRARIES:
            return  # ds4 is built on neither, so its model wrote this
        if not step.quoting and (step.engine is None or (step.engine in LIBRARIES and engine not in LIBRARIES)):
            step.engine = engine
    if task and step.task is None:
        step.task = task
    elif task and (step.task, task) in _CORRECTED_TASKS and not step.process and not step.address:
        step.task, step.ready, step.was_ready = task, False, False
    _HANDLERS[type(event)](step, event, found, now)


def _ends_quote(step: Step, found: e.Found) -> bool:
    return type(found.event) is e.Mark and found.event in (e.FINISHED, e.SHUTDOWN) and found.task == step.task


def _line(found: e.Found) -> Evidence:
    return Evidence(one_line(mask_secrets(found.text), 300).strip("|> "), found.offset)


def _survived(step: Step, now: float | None) -> None:
    """The job has got further, so whatever looked fatal before was not."""
    if step.failures or step.deaths:
        if step.was_ready and not step.quoting:
            report_server_error(step, now)
        generated = step.task in ("generate", "serve")
        # A backend that keeps failing while text comes out is real: a model does not write the same error thrice.
        repeated = sum(seen.failure.lasting and seen.failure.cause == "gpu_out_of_memory" for seen in step.failures) > 2
        step.failures = [
            seen
            for seen in step.failures
            if seen.failure.lasting and step.task != "serve" and (repeated or not (generated and seen.doubtful))
        ]
        step.deaths = []
        step.notes.pop("oom_killed", None)
    if step.was_ready:
        step.calm("error")


def report_server_error(step: Step, now: float | None) -> None:
    real = [seen for seen in step.failures if not seen.doubtful]
    if real:
        step.alert(now, "error", f"the server reported an error: {real[0].failure.what}")
    elif step.deaths:
        step.alert(now, "error", f"one of the server's processes died: {step.deaths[0][0].signal or 'a signal'}")


def _began(step: Step, event: e.Began, found: e.Found, now: float | None) -> None:
    # Ollama also opens models only for their vocabulary, so only its own word starts a load.
    if event.load and (step.engine != "ollama" or found.engine == "ollama"):
        if step.was_ready:
            _survived(step, now)
        if (step.loading.finished or step.was_ready) and (step.task in ("serve", "bench") or not step.working):
            step.new_load()
            step.ready = step.quoting = False
    step.mark(event.marker)


def _mark(step: Step, event: e.Mark, found: e.Found, now: float | None) -> None:
    if event == e.LOADING and step.task != "quantize":
        step.loading.begin(now)
    elif event == e.DRY_LOAD_ENDED:
        step.markers = [marker for marker in step.markers if marker != "load"]
        step.loading.finished, step.loading.buffers, step.loading.dots = False, {}, 0
        step.mark("dry load ended")
    elif event == e.LOADED and not step.loading.finished and not _in_dry_load(step):
        step.loading.finish(now)
    elif event == e.QUOTING:
        step.quoting = True
    elif event == e.RECOVERED:
        step.failures = [seen for seen in step.failures if seen.failure.lasting]
    elif event == e.SHUTDOWN:
        step.shut_down = True
    elif event == e.FINISHED:
        _finish(step, found, now)


def _in_dry_load(step: Step) -> bool:
    """--fit first loads the model without its weights, which shows as buffers of no size."""
    if "fit" not in step.markers:
        return False
    weights = [size for key, size in step.loading.buffers.items() if key.endswith(" weights")]
    return bool(weights) and not any(weights)


def _finish(step: Step, found: e.Found, now: float | None) -> None:
    _start_work(step, now)
    step.finished = _line(found)


def _start_work(step: Step, now: float | None) -> None:
    if not step.working:
        step.working, step.moved_at = True, now
    if step.task != "quantize":
        step.loading.finish(now)
    _survived(step, now)


def _advance(step: Step, done: int, total: int | None, unit: str, now: float | None) -> None:
    _start_work(step, now)
    if step.unit not in (None, unit):
        step.pace.marks, step.total = [], None
    step.done, step.total, step.unit, step.moved_at = done, total or step.total, unit, now
    if now is not None:
        step.pace.add(now, step.quantizing.read if unit == "tensors" else done)


def _model(step: Step, event: e.Model, found: e.Found, now: float | None) -> None:
    model = step.model
    if step.engine == "ollama" and step.ready:
        return
    if event.path and model.path and file_name(event.path) != file_name(model.path):
        if step.process and step.task not in ("serve", "bench") and step.invocation and step.invocation.model:
            step.mark("second model")  # a draft model or a projector: the command names the main one
            return
        model = ModelInfo()
    elif "second model" in step.markers:
        return
    step.model = model._replace(
        path=model.path or (event.path and one_line(mask_secrets(event.path), 1024)),
        # The metadata dump cuts long names, and the line that follows it does not.
        name=one_line(event.name, 200) if event.name and not (model.name and step.process) else model.name,
        size=model.size if step.process and model.size else event.size or model.size,
        parameters=model.parameters or event.parameters,
    )


def _layers(step: Step, event: e.Layers, found: e.Found, now: float | None) -> None:
    step.model = step.model._replace(layers_offloaded=event.offloaded, layers_total=event.total)


def _buffer(step: Step, event: e.Buffer, found: e.Found, now: float | None) -> None:
    key, buffers = f"{event.device} {event.kind}", step.loading.buffers
    if key in buffers or len(buffers) < _MOST_DEVICES:
        # Each shard and each cache has a line of its own, but the compute buffer is printed again as it is resized.
        before = buffers.get(key, 0)
        buffers[key] = max(before, event.size) if event.kind == "compute" else before + event.size
    if event.kind == "weights" and step.task != "quantize":
        step.loading.begin(now)
    elif event.size and not step.loading.finished and not _in_dry_load(step):
        step.loading.finish(now)


def _device(step: Step, event: e.Device, found: e.Found, now: float | None) -> None:
    step.memory.devices[str(event.number)] = event._replace(name=one_line(event.name, 80))


def _load_counter(step: Step, event: e.LoadCounter, found: e.Found, now: float | None) -> None:
    loading = step.loading
    if event.fraction is not None and event.fraction < 1 and loading.finished and loading.fraction == 1:
        step.new_load()
        loading = step.loading
    loading.begin(now)
    if event.done is not None:
        loading.counter = max(loading.counter or 0, event.done)  # ds4's two counters tell of the same bytes
    if event.fraction is not None:
        loading.fraction = event.fraction
        if event.fraction == 1 and step.engine == "transformers":
            loading.finish(now)
    loading.counter_total = event.total or loading.counter_total
    loading.repacked = event.repacked or loading.repacked


def _dots(step: Step, event: e.Dots, found: e.Found, now: float | None) -> None:
    if step.engine and step.loading.began and event.dots >= 8:
        step.loading.dots = max(step.loading.dots, min(event.dots, 100))


def _work_began(step: Step, event: e.WorkBegan, found: e.Found, now: float | None) -> None:
    if step.work_announced:
        step.curve, step.done, step.pace.marks = Curve(), None, []
    step.work_announced, step.quoting = True, False
    if step.task == "bench":  # its table's heading comes before the first load
        step.working = True
        return
    _start_work(step, now)
    step.total, step.unit, step.per_pass = event.total, event.unit, event.per_pass
    step.chunk_size = event.chunk_size
    if event.total and step.done is None and not (step.invocation and not step.invocation.scores_chunks):
        step.done = 0


def _pass_time(step: Step, event: e.PassTime, found: e.Found, now: float | None) -> None:
    _start_work(step, now)
    step.pass_seconds = event.seconds


def _chunk(step: Step, event: e.Chunk, found: e.Found, now: float | None) -> None:
    if step.task in ("serve", "generate", "quantize", "bench"):
        return
    if event.number > (step.done or 0):
        _advance(step, event.number, event.total, "chunks", now)
    step.curve.add(event)
    if event.ppl is None and step.curve.first_nan == event.number:
        failure = e.Failure("non_finite", f"the PPL became NaN at chunk {event.number}", lasting=True)
        _failure(step, failure, found, now)


def _offset_row(step: Step, event: e.OffsetRow, found: e.Found, now: float | None) -> None:
    if step.chunk_size and step.task == "perplexity":
        _chunk(step, e.Chunk(event.offset // step.chunk_size + 1, event.ppl), found, now)


def _progress(step: Step, event: e.Progress, found: e.Found, now: float | None) -> None:
    if step.task != "serve":
        _advance(step, event.done, event.total, event.unit, now)


def _result(step: Step, event: e.Result, found: e.Found, now: float | None) -> None:
    step.result = e.Result(*(old if new is None else new for old, new in zip(step.result, event, strict=True)))


def _saved(step: Step, event: e.Saved, found: e.Found, now: float | None) -> None:
    path = one_line(event.path, 1024)
    if ".at_" not in file_name(path):
        step.imatrix_path = step.imatrix_path or path
    step.claimed_chunks = event.chunks


def _tensor(step: Step, event: e.Tensor, found: e.Found, now: float | None) -> None:
    step.quantizing.current = (event.number, event.weights)
    _advance(step, event.number - 1, event.total, "tensors", now)


def _tensor_size(step: Step, event: e.TensorSize, found: e.Found, now: float | None) -> None:
    tally = step.quantizing
    if tally.current:
        (number, weights), tally.current = tally.current, None
        tally.read += event.before
        tally.written += event.after
        tally.weights += weights
        _advance(step, number, None, "tensors", now)


def _quantized(step: Step, event: e.Quantized, found: e.Found, now: float | None) -> None:
    tally = step.quantizing
    step.loading.began = False
    tally.target, tally.output = event.target or tally.target, event.output or tally.output
    tally.final_size = event.size or tally.final_size
    tally.fallbacks = event.fallbacks or tally.fallbacks + event.fell_back


def _speed(step: Step, event: e.Speed, found: e.Found, now: float | None) -> None:
    if (found.engine is None and step.task != "bench") or (step.task == "bench" and "tokens per" in found.text):
        return  # a row of bare numbers outside a bench, or the timings that a verbose bench prints between rows
    step.prompt_rate = event.prompt or step.prompt_rate
    step.generation_rate = event.generation or step.generation_rate
    if event.generation:
        step.rates.append(event.generation)
        del step.rates[:-_MOST_RATES]
    if step.task == "bench":
        _start_work(step, now)
    elif step.ready:
        _survived(step, now)


def _ready(step: Step, event: e.Ready, found: e.Found, now: float | None) -> None:
    if step.task != "serve" or (found.engine is None and step.engine is None and not step.loading.began):
        return
    if step.engine in ("ollama", "koboldcpp") and found.engine == "llama.cpp":
        return  # their runner's word, not theirs
    _survived(step, now)
    if step.loading.began or step.engine != "ollama":
        step.loading.finish(now)
    step.ready = step.was_ready = True
    step.quoting = step.shut_down = False
    step.address = one_line(mask_secrets(event.address), 200) if event.address else step.address


def _timings(step: Step, event: e.Timings, found: e.Found, now: float | None) -> None:
    if step.task in ("serve", "bench"):
        return
    step.logged_seconds = max(step.logged_seconds or 0, event.seconds)
    counted_out = step.total is None or (step.done or 0) >= step.total or step.task == "imatrix"
    interrupted = any(death.signal == "SIGINT" for death, _ in step.deaths)
    went_wrong = any(not seen.doubtful or seen.failure.cause == "error" for seen in step.failures)
    if counted_out and not interrupted and not went_wrong and not step.finished and step.task != "quantize":
        _finish(step, found, now)


def _failure(step: Step, event: e.Failure, found: e.Found, now: float | None) -> None:
    specific = event.cause not in ("error", "crash") and all(s.failure.cause != event.cause for s in step.failures)
    if len(step.failures) < _MOST_CLUES or specific:
        event = event._replace(what=one_line(mask_secrets(event.what), 300))
        step.failures.append(Seen(event, _line(found), now, step.quoting))
    if step.quoting or step.engine is None:
        return
    if event.cause == "non_finite":
        step.alert(now, "non_finite", event.what)
    elif event.cause == "output_failed":
        step.alert(now, "save_failed", f"a save failed: {event.what}")
    elif step.was_ready and step.alive:
        report_server_error(step, now)


def _complaint(step: Step, event: e.Complaint, found: e.Found, now: float | None) -> None:
    step.alert(now, "error", f"a request failed: {one_line(mask_secrets(event.what), 160)}")


def _note(step: Step, event: e.Note, found: e.Found, now: float | None) -> None:
    if event.name == "last_error" or event.name not in step.notes:
        step.notes[event.name] = _line(found)


def _death(step: Step, event: e.Death, found: e.Found, now: float | None) -> None:
    if len(step.deaths) < _MOST_CLUES and event.signal != "SIGPIPE":
        step.deaths.append((event, _line(found)))
    if step.was_ready and step.alive and found.engine:
        report_server_error(step, now)


def _status(step: Step, event: e.Status, found: e.Found, now: float | None) -> None:
    if step.is_job:
        step.status = (event.code, _line(found))


def _stamp(step: Step, event: e.Stamp, found: e.Found, now: float | None) -> None:
    second = event.second_of_day
    if step.last_stamp is None or not step.is_job:
        step.first_stamp = second
    else:
        ahead = (second - step.last_stamp) % 86400  # past midnight the clock starts again
        second = step.last_stamp + (ahead if ahead < 86400 - 60 else 0)
    step.last_stamp = second


def _free_table(step: Step, event: e.FreeTable, found: e.Found, now: float | None) -> None:
    if step.memory.table is None or not step.is_job:  # the last one before the job says what it had to work with
        step.memory.table = event


_HANDLERS: dict[type, Handler] = {
    e.Began: _began,
    e.Mark: _mark,
    e.Model: _model,
    e.Layers: _layers,
    e.Buffer: _buffer,
    e.Device: _device,
    e.LoadCounter: _load_counter,
    e.Dots: _dots,
    e.WorkBegan: _work_began,
    e.PassTime: _pass_time,
    e.Chunk: _chunk,
    e.OffsetRow: _offset_row,
    e.Progress: _progress,
    e.Result: _result,
    e.Saved: _saved,
    e.Tensor: _tensor,
    e.TensorSize: _tensor_size,
    e.Quantized: _quantized,
    e.Speed: _speed,
    e.Ready: _ready,
    e.Timings: _timings,
    e.Failure: _failure,
    e.Complaint: _complaint,
    e.Note: _note,
    e.Death: _death,
    e.Status: _status,
    e.Stamp: _stamp,
    e.FreeTable: _free_table,
}
