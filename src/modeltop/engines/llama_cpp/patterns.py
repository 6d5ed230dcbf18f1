"""llama.cpp from 2023 on, and its forks. Function names keep changing, so patterns key on the text after them."""

import math
import re

from modeltop.core import events as e
from modeltop.core.hardware import is_integrated
from modeltop.core.units import MIB, in_bytes
from modeltop.logs.pattern import COUNT, END, NUMBER, PLUS_MINUS, VALUE, Engine, Events, Pattern, failure, finite

_TASKS = {"compute_imatrix": "imatrix", "perplexity": "perplexity", "kl_divergence": "kld"}
_BUFFER_KINDS = {"KV": "KV", "RS": "KV", "compute": "compute", "output": "compute"}
_WITH_ERROR = rf"({VALUE}) ?{PLUS_MINUS} ?{VALUE}"
_RATE = rf"\(.{{1,40}}?, ?({NUMBER}) tokens per second"
_DOWNLOAD_AGAIN = "Download the model again, and compare its size and checksum with the source's."
_NEWER_BUILD = "Use a newer build, or the fork that this model was made for."


def _work(found: re.Match[str]) -> Events:
    if found[1] == "0":
        return e.Failure("too_few_tokens", "the text is shorter than one chunk", lasting=True)
    return e.WorkBegan(int(found[1]), "chunks", int(found[2]) if found[2] else None, max(int(found[3] or 1), 1))


def _work_pattern(name: str, sample: str) -> Pattern:
    details = rf"(?:, n_ctx=({COUNT}), batch_size={COUNT}, n_seq=({COUNT})|,| with)"
    regex = rf"{name}(?:_v\d)?: (?:computing|calculating perplexity) over ({COUNT}) chunks{details}"
    return Pattern(f"{name}: computing over|{name}: calculating|{name}_v2: calc", _work, sample, regex, _TASKS[name])


def _tensor(found: re.Match[str]) -> Events:
    return e.Tensor(int(found[1]), int(found[2]), math.prod(int(n) for n in re.findall(r"\d{1,9}", found[3])[:4]))


def _estimate(found: re.Match[str]) -> Events:
    if (ppl := finite(found[1])) is None:
        return e.Failure("non_finite", "the final PPL is not a number", lasting=True)
    return [e.Result(ppl, finite(found[2])), e.FINISHED]


def _bench_row(found: re.Match[str]) -> Events:
    rate = float(found[2])
    return e.Speed(prompt=rate) if found[1] == "pp" else e.Speed(generation=rate)


# fmt: off
_START = (
    Pattern("build =", e.Began("build"), "main: build = 3008 (1d8fca72)", r"(?:main|build_info): build = \d+ \("),
    Pattern("build:", e.Began("build"), "build: 5200 (0a1b2c3d) with cc (GCC) 13.2.0", r"build: \d+ \(\w+\) with "),
    Pattern("log_info: verbosity =", e.Began("verbosity"), "0.00.003.442 I log_info: verbosity = 3 (adjust with"),
    Pattern("fitting params to device memory", [e.Began("fit"), e.LOADING],
            "0.00.002.699 I common_init_result: fitting params to device memory ..."),
    Pattern("fitting params to free memory took|while trying to fit params", e.DRY_LOAD_ENDED,
            "0.00.074.577 I common_fit_params: fitting params to free memory took 0.07 seconds"),
    Pattern("compute capability", lambda m: e.Device(m[2], is_integrated(m[2]), int(m[3]) * MIB if m[3] else None, int(m[1])),
            "  Device 0: NVIDIA GeForce RTX 3090, compute capability 8.6, VMM: yes, VRAM: 24126 MiB",
            rf"Device (\d\d?): ([^,:]{{1,80}}), compute capability [\d.]+(?:, VMM: \w+, VRAM: ({COUNT}) MiB)?"),
    Pattern("found device: Apple|picking default device: Apple", lambda m: e.Device(m[1], unified=True),
            "ggml_metal_init: found device: Apple M2 Pro", r"device: (Apple M\d+(?: (?:Pro|Max|Ultra))?)"),
)

_LOAD = (
    Pattern("loaded meta data with", lambda m: [e.Began("load", load=True), e.LOADING, e.Model(path=m[1])],
            "llama_model_loader: loaded meta data with 22 key-value pairs and 272 tensors from a.gguf (version GGUF V3)",
            r"loaded meta data with \d+ key-value pairs and \d+ tensors(?: from (.{1,1024}?) \(version)?"),
    Pattern("llama.cpp: loading model from|llama_model_load: loading model from",
            lambda m: [e.Began("load", load=True), e.LOADING, e.Model(path=m[1])],
            "llama.cpp: loading model from models/7B/ggml-model-q4_0.bin", r"loading model from '?([^'\s]{1,1024})"),
    Pattern("load_model: loading model", lambda m: [e.LOADING, e.Model(path=m[1])],
            "srv    load_model: loading model 'smol.gguf'", r"load_model: loading model '(.{1,1024}?)'", "serve"),
    Pattern("Loading model...", e.LOADING, "Loading model... |", r"Loading model\.\.\.", shows_engine=False),
    Pattern("loading model tensors, this can", e.LOADING, "load_tensors: loading model tensors, this can take a while"),
    Pattern(": general.name =", lambda m: e.Model(name=m[1]), "print_info: general.name          = SmolLM2 135M",
            rf": general\.name = (?!n/a)(\S.{{0,200}}?){END}"),
    Pattern("general.name str =", lambda m: e.Model(name=m[1]), "llama_model_loader: - kv 1: general.name str = Qwen3",
            rf"general\.name str = (\S.{{0,200}}?){END}"),
    Pattern("model size =|file size =", lambda m: e.Model(size=in_bytes(m[1], m[2])),
            "print_info: file size   = 256.63 MiB (16.00 BPW)",
            rf"(?:meta|info|impl|internal): (?:model|file) size = ({NUMBER}) ([MG])i?B"),
    Pattern("model params =", lambda m: e.Model(parameters=round(float(m[1]) * 1000 ** ("KMBT".index(m[2]) + 1))),
            "print_info: model params          = 134.52 M", rf"model params = ({NUMBER}) ([KMBT])\b"),
    Pattern("layers to GPU", lambda m: e.Layers(int(m[1]), int(m[2])), "load_tensors: offloaded 24/33 layers to GPU",
            rf"offloaded ({COUNT})/({COUNT}) layers to GPU"),
    Pattern("buffer size =", lambda m: e.Buffer(m[1], _BUFFER_KINDS.get(m[2], "weights"), in_bytes(m[3], "M")),
            "load_tensors:        CUDA0 model buffer size = 18508.35 MiB",
            rf": ([A-Z][\w.:\[\]]{{1,40}}) (?:(model|KV|RS|compute|output) )?buffer size = ({NUMBER}) Mi?B"),
    Pattern("........", lambda m: e.Dots(len(m[1])), "." * 40, r"(\.(?<![\w.]\.)\.{7,99})(?!\.)", shows_engine=False),
    *(Pattern(key, e.LOADED, sample) for key, sample in (
        ("llama_context: n_ctx =", "llama_context: n_ctx         = 256"),
        ("_model: n_ctx =", "llama_new_context_with_model: n_ctx      = 512"),
        ("kv self size", "llama_init_from_file: kv self size  =  256.00 MB"),
        ("warming up the model", "common_init_from_params: warming up the model with an empty run"),
        ("initializing slots", "srv    load_model: initializing slots, n_slots = 4"),
    )),
)

_WORK = (
    *(Pattern(f"{name}: tokenizing the input", e.LOADED, f"{name}: tokenizing the input ..", task=_TASKS[name])
      for name in ("compute_imatrix", "perplexity")),
    _work_pattern("compute_imatrix", "compute_imatrix: computing over 209 chunks with batch_size 512"),
    _work_pattern("perplexity", "perplexity: calculating perplexity over 6 chunks, n_ctx=128, batch_size=128, n_seq=1"),
    _work_pattern("kl_divergence", "kl_divergence: computing over 8 chunks, n_ctx=512, batch_size=2048, n_seq=4"),
    *(Pattern("seconds per pass", lambda m: e.PassTime(float(m[1])), f"{name}: 0.96 seconds per pass - ETA 3 minutes",
              rf"{name}\w{{0,8}}: ({NUMBER}) seconds per pass", task) for name, task in _TASKS.items()),
    Pattern("].,|]nan|]-nan|]inf|]-inf", lambda m: e.Chunk(int(m[1]), finite(m[3]), int(m[2]) if m[2] else None),
            "[144]9.8620,", r"\[(\d{1,9})(?:/(\d{1,9}))?\](\d{1,310}\.\d{4}|-?(?:nan|inf)(?:\(\w{0,8}\))?),"),
    Pattern("...$|nannan|nan-nan", lambda m: e.OffsetRow(int(m[1]), finite(m[2])), "     128  277.3102  5.625137  0.026053",
            r"(\d(?<![\w.]\d)\d{0,11}) (\d{1,30}\.\d{4}|-?nan) (?:\d+\.\d{6}|-?nan) (?:\d+\.\d{6}|-?nan)(?![\w.])",
            shows_engine=False),
    Pattern(".%|nan%", lambda m: e.Chunk(int(m[1]), finite(m[2]), None, finite(m[4]), finite(m[6])),
            "   2   16.5889 ±  4.0171   0.04747 ±  0.02799   0.04144 ±  0.00421   4.758 ±  0.574 %   91.270 ±  2.525 %",
            rf"(\d(?<![\w.]\d)\d{{0,8}}) {' '.join([_WITH_ERROR] * 4)} ?% {_WITH_ERROR} ?%", "kld"),
    Pattern("Final estimate", _estimate, "Final estimate: PPL = 12.1662 +/- 0.16829",
            rf"Final estimate: PPL(?: over \d+ chunks for n_ctx=\d+)? = ({VALUE}) \+/- (\d{{1,310}}\.\d{{5}}|-?nan|inf)"),
    Pattern("Mean PPL(Q) :", lambda m: e.Result(finite(m[1]), finite(m[2])), "Mean PPL(Q)   :  15.692111 ±   3.034157",
            rf"Mean PPL\(Q\) ?: ({VALUE}) {PLUS_MINUS} ({VALUE})", "kld"),
    Pattern("Mean KLD:", lambda m: [e.Result(kld=finite(m[1])), e.FINISHED], "Mean    KLD:   0.039114 ±   0.003168",
            rf"Mean KLD: {_WITH_ERROR}", "kld"),
    Pattern("Same top p:", lambda m: e.Result(same_top=finite(m[1])), "Same top p: 88.889 ± 2.292 %",
            rf"Same top p: {_WITH_ERROR}", "kld"),
    Pattern("Final Winogrande score|Final result:", e.FINISHED, "Final Winogrande score(1267 tasks): 70.1 +/- 1.2",
            r"Final (?:Winogrande score\(\d+ tasks\)|result): \d+\.\d+ \+/- "),
    Pattern("stored collected data", lambda m: e.Saved(int(m[1]), m[2]),
            "save_imatrix: stored collected data after 10 chunks in out/imatrix.dat",
            rf"stored collected data after ({COUNT}) chunks in (\S.{{0,1024}}?)(?:{END}|(?= \[\d| Final ))", "imatrix"),
    Pattern(": load time =", e.Timings(0), "llama_perf_context_print:        load time =      85.97 ms",
            r"(?:timings|print): load time = "),
    Pattern(": total time =", lambda m: e.Timings(float(m[1]) / 1000),
            "llama_print_timings:       total time =  187280.86 ms / 107009 tokens",
            rf"(?:timings|print|main): total time = ({NUMBER}) ms"),
)

_QUANTIZE = (
    Pattern(": quantizing '", lambda m: [e.Model(path=m[1]), e.Quantized(target=m[3], output=m[2])],
            "main: quantizing 'a.gguf' to 'b.gguf' as Q4_K_M using 2 threads",
            r": quantizing '(.{1,1024}?)' to '(.{1,1024}?)' as (\w+)", "quantize"),
    Pattern("[/]", _tensor, "[  36/ 272] blk.3.ffn_gate.weight - [   576,   1536,      1,      1], type =    f16, ",
            rf"\[ ?({COUNT})/ ?({COUNT})\] \S{{1,200}} - \[?([\d\sx,]{{1,60}})\]?, type =", "quantize"),
    Pattern("iB -> .|MB -> .", lambda m: e.TensorSize(in_bytes(m[1], "M"), in_bytes(m[2], "M")),
            "size =     1.69 MiB ->     0.58 MiB", rf"size = ({NUMBER}) Mi?B -> ({NUMBER}) Mi?B", shows_engine=False),
    Pattern(", size =", lambda m: e.TensorSize(in_bytes(m[1], "M"), in_bytes(m[1], "M")),
            "type =    f32, size =    0.002 MiB", r"type = \w+, size = (\d{1,9}\.\d{3}) Mi?B(?! ->)", shows_engine=False),
    Pattern("-> falling back to|using fallback quantization", e.Quantized(fell_back=True),
            "warning: blk.0.attn_k.weight - ncols 576 not divisible by 256 (required for type q4_K) -> falling back to q5_0"),
    Pattern("required fallback quantization", lambda m: e.Quantized(fallbacks=int(m[1])),
            "llama_model_quantize_impl: WARNING: 180 of 272 tensor(s) required fallback quantization",
            rf"({COUNT}) of \d+ tensor\(s\) required fallback", "quantize"),
    Pattern("quant size =", lambda m: e.Quantized(size=in_bytes(m[1], "M")),
            "llama_model_quantize_impl: quant size  =    98.87 MiB (6.17 BPW)", rf"quant size = ({NUMBER}) M", "quantize"),
    Pattern("quantize time =", e.FINISHED, "main: quantize time =  6113.42 ms", task="quantize"),
)

_TOKENS = (
    Pattern("binding port with|HTTP server is listening|threads for HTTP server", e.SERVING,
            "main: HTTP server is listening, hostname: 127.0.0.1, port: 8080, http threads: 3", task="serve"),
    Pattern("server is listening on|server listening at", lambda m: e.Ready(m[1]),
            "srv          main: server is listening on http://127.0.0.1:8080",
            r"server (?:is listening on|listening at) ([\w:/.\[\]-]{1,200})", "serve"),
    Pattern(': model loaded|] model loaded|"model loaded"|HTTP server listening|all slots are idle', e.Ready(),
            "srv          main: model loaded",
            r'(?:(?:main|server|srv \w+): |\] |")model loaded(?! )|(?:main: |\] )model loaded'
            r"|HTTP server listening|all slots are idle", "serve"),
    Pattern("cleaning up before exit", e.SHUTDOWN, "srv    operator(): operator(): cleaning up before exit...",
            task="serve"),
    Pattern("chat template, example_format|chat template, chat_template|chat template example", e.QUOTING,
            "init: chat template, example_format: '<|im_start|>system"),
    Pattern("generate: n_ctx =|/regen regenerate the last", [e.WorkBegan(), e.QUOTING],
            "generate: n_ctx = 256, n_batch = 2048, n_predict = 12, n_keep = 0", task="generate"),
    Pattern("t/s", lambda m: [e.Speed(float(m[1]), float(m[2])), e.FINISHED], "[ Prompt: 44.3 t/s | Generation: 5.2 t/s ]",
            rf"\[ Prompt: ({NUMBER}) t/s \| Generation: ({NUMBER}) t/s \]", "generate"),
    Pattern("Interrupted by user", e.Death("SIGINT"), "Interrupted by user"),
    Pattern("prompt eval time", lambda m: e.Speed(prompt=float(m[1])),
            "prompt eval time =     748.95 ms /    34 tokens (   22.03 ms per token,    45.40 tokens per second)",
            rf"prompt eval time = [\d.]+ ms / \d+ tokens {_RATE}"),
    Pattern("eval time", lambda m: None if m.string[max(m.start() - 12, 0) : m.start()].rstrip().endswith("prompt") else e.Speed(generation=float(m[1])),
            "       eval time =    1127.92 ms /     8 tokens (  140.99 ms per token,     7.09 tokens per second)",
            rf"eval time = [\d.]+ ms / \d+ (?:tokens|runs) {_RATE}"),
    Pattern("t/s", e.WorkBegan(), "| model | size | params | backend | threads | test | t/s |",
            r"\| test \| t/s|\| S_PP t/s \|", "bench"),
    Pattern("pp.|tg.|@ d.", _bench_row, "| llama 256M F16 | 256.63 MiB | 134.52 M | BLAS | 2 |   tg8 |   5.00 ± 0.00 |",
            rf"\| (pp|tg) ?\d+(?:\+tg\d+)?(?: @ d\d+)? \| ({NUMBER}) {PLUS_MINUS} \d", "bench"),
    Pattern("^....$|^......$", lambda m: e.Speed(float(m[1]), float(m[2])),
            "|   512 |    128 |      0 |    1.778 |    71.99 |    5.578 |    22.95 |",
            r"(?:\| \d+ ){3,4}\| \d+\.\d{3} \| (\d{1,9}\.\d\d) \| \d+\.\d{3} \| (\d{1,9}\.\d\d) \|", shows_engine=False),
    Pattern("build:", e.FINISHED, "build: 3c585b3 (1)", r"build: \w{6,12} \(\d+\)(?! with)", "bench"),
    Pattern("send_error|got exception:", lambda m: e.Complaint(m[1]),
            "srv    send_error: task id = 4, error: the request exceeds the available context size",
            r"(?:send_error: task id = \d+, error:|got exception:) (.{1,200})", "serve"),
)

_FAILURES = (
    failure("MiB on device|CUDA error: out of memory|ROCm error: out of memory|hipMalloc failed", "gpu_out_of_memory",
            "the GPU had no room for a buffer",
            "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 30211.40 MiB on device 1: cudaMalloc failed: out of memory",
            regex=r"(?:cuda|hip|musa)Malloc\w* failed: out of memory|(?:CUDA|ROCm) error: out of memory"),
    failure("CUDA error at|UR_RESULT_ERROR_OUT_OF|PI_ERROR_OUT_OF|can't allocate Bytes of memory on device",
            "gpu_out_of_memory", "the GPU ran out of memory", "CUDA error 2 at ggml-cuda.cu:6301: out of memory",
            regex=r"CUDA error \d+ at \S+ out of memory|(?:UR_RESULT|PI)_ERROR_OUT_OF_(?:DEVICE_MEMORY|RESOURCES)"
                  r"|can't allocate \d+ Bytes of memory on device"),
    failure("Device memory allocation of size|ErrorOutOfDeviceMemory", "gpu_out_of_memory",
            "Vulkan could not allocate a buffer", "ggml_vulkan: Device memory allocation of size 4563402752 failed."),
    failure("Requested buffer size exceeds device", "gpu_out_of_memory", "one buffer is larger than the driver allows",
            "ggml_vulkan: Requested buffer size exceeds device buffer size limit: ErrorOutOfDeviceMemory",
            "The driver caps each allocation at 2 to 4 GiB, however much is free: lower -ub, -b or -c."),
    failure("ErrorOutOfMemory|failed with status", "gpu_out_of_memory", "Metal ran out of working memory",
            "error: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
            "Lower -c, or raise the limit with `sudo sysctl iogpu.wired_limit_mb=N`.",
            regex=r"kIOGPUCommandBufferCallbackErrorOutOfMemory|command buffer \d+ failed with status 5", lasting=True),
    failure("to allocate", "gpu_out_of_memory", "there was no room for a {0} buffer",
            "ggml_gallocr_reserve_n: failed to allocate ROCm0 buffer of size 14822711296",
            regex=r"(?:failed|unable) to allocate ((?:CUDA|ROCm|Vulkan|SYCL|MUSA|MTL|Metal|CANN)\d*) buffer"),
    failure("insufficient memory (attempted|to allocate CPU|cpu_buffer_type_alloc_buffer: failed|to allocate CUDA_Host",
            "out_of_memory", "RAM for a buffer was refused",
            "ggml_aligned_malloc: insufficient memory (attempted to allocate 87890.62 MB)"),
    failure("mmap failed: Cannot allocate", "out_of_memory", "the model could not be mapped into memory",
            "llama_model_load: error loading model: mmap failed: Cannot allocate memory",
            "Look for a limit on address space: `ulimit -v`."),
    failure("failed to allocate buffer for kv cache", "out_of_memory", "there was no room for the KV cache",
            "llama_kv_cache_init: failed to allocate buffer for kv cache",
            "Set a smaller context with -c: it may default to the model's whole training length."),
    Pattern("pinned memory|retrying without pipeline", e.RECOVERED,
            "ggml_vulkan: Failed to allocate pinned memory.", r"Failed to allocate pinned memory.*|retrying without pipe"),
    failure("detected in", "non_finite", "NaN or infinity appeared in {0}", "nan detected in blk.1.attn_output.weight",
            "The named tensor comes after the bad one: --check-tensors finds bad weights.",
            regex=r"(?:\bnan|\binf|non-finite values) detected in (\S{1,100})", lasting=True),
    failure("Unexpected negative standard deviation", "non_finite", "the PPL is not a number",
            "Unexpected negative standard deviation of log(prob)", lasting=True),
    failure("ggml_validate_row_data: found", "non_finite", "the model's weights hold NaN or infinity",
            "ggml_validate_row_data: found nan value at block 0", "Convert or download the model again."),
    failure("has invalid data", "bad_model_file", "tensor {0} has invalid data",
            "load_all_data: tensor 'blk.1.attn_v.weight' has invalid data", regex=r"tensor '(\S{1,100})' has invalid data"),
    failure("you need at least", "too_few_tokens", "the text is shorter than the {0} tokens that it needs",
            "perplexity: you need at least 256 tokens to evaluate perplexity with a context of 128",
            regex=rf": you need at least ({COUNT}) tokens", lasting=True),
    failure("failed to write GGUF data|for writing GGUF data|for writing", "output_failed", "its output could not be written",
            "gguf_write_to_file: failed to open file 'nodir/x.gguf' for writing GGUF data",
            regex=r"failed to write GGUF data|failed to open .{1,1024} for writing", lasting=True),
    failure("::clear:", "output_failed", "its output could not be written",
            "llama_model_quantize: failed to quantize: basic_ios::clear: iostream error",
            regex=r"(?:basic_ios|ios_base)::clear: (?:unspecified )?iostream"),
    failure("requires an importance matrix|without an importance matrix|Missing importance matrix|requires an imatrix",
            "missing_imatrix", "this type needs an imatrix that covers every tensor",
            " ERROR: this quantization requires an importance matrix!", task="quantize"),
    failure("not within the file bounds|failed to read key-value pairs|unexpectedly reached end of file"
            "|failed to read tensor|failed to read header|failed to read magic", "bad_model_file",
            "the model file is cut short or corrupt",
            "error loading model: tensor 'blk.13.attn_output.weight' data is not within the file bounds", _DOWNLOAD_AGAIN),
    failure("invalid magic characters", "bad_model_file", "the model file is a Git LFS pointer",
            "gguf_init_from_file_ptr: invalid magic characters: 'vers', expected 'GGUF'",
            "Fetch the real file with `git lfs pull`.", regex=r"invalid magic characters:? '?vers"),
    failure("invalid magic|bad magic|unknown (magic, version)|invalid split file:", "bad_model_file",
            "the model file is not a GGUF that this build reads", "gguf_init_from_file: invalid magic number 67676a74"),
    failure("unknown model architecture: ''", "bad_model_file", "the file is a GGUF, but no model",
            "error loading model architecture: unknown model architecture: ''", "It may be an imatrix: check what -m names."),
    failure("input and output files are the same", "bad_arguments", "its input and output are the same file",
            "main: error: input and output files are the same: 'a.gguf'", task="quantize"),
    failure(": invalid ftype", "bad_arguments", "it does not know the type {0}", "main: invalid ftype 'Q4_KM'",
            regex=r": invalid ftype (\S{1,80})", task="quantize"),
    failure("illegal split file", "bad_arguments", "the model was not given by its first shard",
            "error loading model: illegal split file idx: 1", "Pass the shard that ends in -00001-of-N.gguf."),
    failure("failed to open", "missing_file", "{0}{1} could not be opened",
            "gguf_init_from_file: failed to open GGUF file 'nope.gguf' (No such file or directory)",
            regex=r"failed to open (?:(?:GGUF file |file )?'(.{1,1024}?)'(?! for writing)|(\S{1,1024}): No such file)"),
    failure("kl_divergence: failed to open|load_imatrix: failed to open", "missing_file", "{0} could not be opened",
            "kl_divergence: failed to open nope.kld", regex=r"(?:kl_divergence|load_imatrix): failed to open (\S{1,1024})",
            lasting=True),
    failure("failed to load GGUF split", "missing_file", "a shard of the model is missing",
            "llama_model_loader: failed to load GGUF split from m-00002-of-00003.gguf",
            "Keep all the shards in one folder."),
    failure("kl_divergence: failed reading|does not look like a file containing|inconsistent vocabulary|has been computed with",
            "bad_input_file", "the KLD base file is cut short, or not for this model and context",
            "kl_divergence: failed reading log-probs for chunk 1",
            "Make the base file again with --kl-divergence-base, on a disk with room for it.", lasting=True),
    failure("load_imatrix: failed reading|load_imatrix: no data in file|is different from tensor size", "bad_input_file",
            "the imatrix is damaged, or not for this model", "load_imatrix: failed reading number of values for entry 3"),
    failure("unknown model architecture|unknown pre-tokenizer type|unsupported model architecture", "unsupported_model",
            "this build does not know the {0} {1}", "error loading model architecture: unknown model architecture: 'deci'",
            _NEWER_BUILD, regex=r"(?:unknown|unsupported) (?:model )?(architecture|pre-tokenizer)(?: type)?: (?!\s*'')('[^']{1,60}')?"),
    failure("wrong number of tensors|missing tensor '|has wrong shape|has invalid ggml type|key not found in model"
            "|' not found", "unsupported_model", "the model's tensors are not what this build expects",
            "error loading model: done_getting_tensors: wrong number of tensors; expected 292, got 291", _NEWER_BUILD,
            regex=r"wrong number of tensors|missing tensor '|has wrong shape|has invalid ggml type"
                  r"|error loading model.{0,60}(?:key not found in model|tensor '\S{1,100}' not found)"),
    failure("error: invalid argument:|error: unknown argument:|error: invalid parameter", "bad_arguments",
            "it does not accept {0}", "error: invalid argument: --frobnicate",
            regex=r"(?<!CUDA\s)error: (?:invalid|unknown) (?:argument|parameter for argument): (\S{1,80})"),
    failure("error while handling argument", "bad_arguments", "it does not accept the value of {0}",
            'error while handling argument "-c": stoi', regex=r'error while handling argument "(\S{1,80})": (?!.*failed to open)'),
    failure("requantizing from type", "bad_arguments", "the input is already quantized",
            "failed to quantize: requantizing from type q8_0 is disabled", "Start from F16, or add --allow-requantize."),
    failure("couldn't bind", "error", "its port is taken", "srv start: couldn't bind HTTP server socket, port: 8080",
            "Choose another with --port.", regex=r"couldn't bind (?:HTTP|to) server socket"),
    failure("GGML_ASSERT", "crash", "an assertion failed", "ggml.c:16600: GGML_ASSERT(fms.S[j] > 0) failed",
            regex=r"GGML_ASSERT(?:\(|: )"),
    failure("CUDA error|ROCm error|SYCL error|ErrorDeviceLost|: fatal error", "crash", "the backend reported an error",
            "CUDA error: an illegal memory access was encountered",
            regex=r"(?:CUDA|ROCm|SYCL) error(?::| \d+ at)|ErrorDeviceLost|\.(?:c|cpp|cu|m):\d+: fatal error"),
    failure("error loading model|failed to load model|unable to load model|failed to create context"
            "|failed to allocate compute|failed to init$", "error", "the model could not be loaded",
            "common_init_from_params: failed to load model 'a.gguf'"),
    failure("failed to quantize", "error", "the model could not be quantized", "main: failed to quantize model from 'a'",
            task="quantize"),
    failure(": failed to eval|: failed to decode|llama_decode() failed", "error", "a batch could not be evaluated",
            "perplexity : failed to decode", regex=r": failed to (?:eval|decode)\b(?!, ret = 1| the batch)|llama_decode\(\) failed"),
)
# fmt: on

ENGINE = Engine("llama.cpp", (*_START, *_LOAD, *_WORK, *_QUANTIZE, *_TOKENS, *_FAILURES))
