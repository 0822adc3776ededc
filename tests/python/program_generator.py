"""Writes random tensor programs as Python source, for `random_programs.py`.

Each statement runs as it is written, so the next can be fitted to the shapes so far. The data are small multiples of a
quarter, which keeps most arithmetic exact. Comparisons and narrowing casts get exact values alone, since they would
turn a difference in rounding into a large one.
"""

import collections
import math
import random

from program_text import NAME, Program, Spec, new_scope, storage_of

import sorus

FLOATS = ["float32"] * 8 + ["float64", "float16", "bfloat16"]
DTYPES = FLOATS + ["int64", "int32", "int16", "int8", "uint8", "bool"]
NARROW = (sorus.float16, sorus.bfloat16)
OPTIMIZERS = [
    "SGD({}, lr=0.25)",
    "SGD({}, lr=0.125, momentum=0.5, weight_decay=0.25)",
    "AdamW({}, lr=0.25, eps=1.0)",
    "RMSprop({}, lr=0.125, eps=1.0)",
]


def overlaps_itself(tensor):
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


class Writer:
    def __init__(self, seed, is_budgeted):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.program = Program(seed, self.pick(["plain", "plain", "no_grad", "inner", "inner", "outer"]))
        self.program.is_budgeted = is_budgeted
        self.has_grads = self.program.mode in ("inner", "outer")
        self.scope = new_scope()
        self.names = []
        self.inexact = set()  # Storages whose values depend on the order of rounding.
        self.is_large = self.chance(0.7 if is_budgeted else 0.04)
        self.sizes = [self.pick([1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 17] + [0] * self.chance(0.4)) for _ in range(3)]
        self.dtypes = DTYPES if self.chance(0.35) else ["float32"]
        self.program.uses_streams = self.chance(0.05)
        self.has_failed = False

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self):
        if self.is_large:
            return self.pick([(130, 257), (3, 64, 200), (40000,), (64, 64), (600, 70)])
        return tuple(self.pick(self.sizes) for _ in range(self.pick([0, 1, 1, 2, 2, 2, 2, 3, 3, 4])))

    def outside(self, shape, dtype, kinds="aw", limit=0):
        kind = "i" if limit else self.pick(kinds)
        dtype = str(dtype).removeprefix("sorus.")
        learns = self.program.mode != "plain" and "float" in dtype and self.chance(0.8 if kind == "w" else 0.3)
        name = f"{kind}{len(self.program.tensors)}"
        self.program.tensors[name] = Spec(tuple(shape), dtype, learns, limit)
        self.scope[name] = self.program.tensors[name].make(self.random)
        if not limit:
            self.names.append(name)
        return name

    def is_exact(self, name):
        return storage_of(self.scope[name]) not in self.inexact

    def value(self, test=lambda tensor: True):
        """A tensor that passes the test, more likely a recent one."""
        names = [name for name in self.names if test(self.scope[name])]
        if not names:
            raise LookupError
        name = self.pick(names[-2:] if self.chance(0.55) else names)
        return name, self.scope[name]

    def real(self, *ranks):
        return self.value(lambda t: t.is_floating_point() and (not ranks or t.dim() in ranks))

    def with_dim(self):
        name, tensor = self.value(lambda t: t.dim() > 0)
        dim = self.random.randrange(tensor.dim())
        return name, tensor, dim, tensor.shape[dim]

    def partner(self, shape):
        """A tensor that broadcasts to the shape."""
        shape = tuple(shape)

        def fits(t):
            return t.dim() <= len(shape) and all(a in (1, b) for a, b in zip(t.shape[::-1], shape[::-1]))

        if self.chance(0.75) and any(fits(self.scope[name]) for name in self.names):
            return self.value(fits)[0]
        if self.chance(0.4):
            shape = [self.pick([size, size, 1]) for size in shape[self.random.randint(0, len(shape)) :]]
        return self.outside(shape, self.pick(self.dtypes))

    def scalar(self):
        return self.pick(["0", "1", "1", "2", "-1", "3", "0.5", "1.0", "-0.0", "0.25", "4.15625"])

    def run(self, line):
        """Keeps the line if it runs. Now and then one that fails ends the program."""
        try:
            exec(line, self.scope)
        except (RuntimeError, IndexError, ValueError, TypeError):
            self.has_failed = self.has_failed or self.chance(0.01)
            self.program.lines += [line] * self.has_failed
            return False
        self.program.lines.append(line)
        return True

    def emit(self, expression, rounds=False, jumps=False, prefix=""):
        """Adds `v = expression`. It `rounds` even on exact operands, or `jumps` where they differ a little."""
        is_exact = all(map(self.is_exact, NAME.findall(expression)))
        name = f"v{len(self.program.lines)}"
        if not prefix and self.program.uses_streams and self.chance(0.4):
            prefix = "with side: "
        if (jumps and not is_exact) or not self.run(f"{prefix}{name} = {expression}"):
            return
        tensor = self.scope[name]
        is_exact = is_exact and not rounds
        self.program.records_writes |= "_(" in expression and tensor.grad_fn is not None
        if tensor.is_floating_point() and tensor.numel():
            scaled = tensor.detach().double() * 1024
            is_coarse = tensor.dtype in NARROW and (not is_exact or tensor.requires_grad)
            if not scaled.abs().max().item() <= 2**22 or (is_coarse and self.chance(0.7)):
                self.program.lines.pop()
                return
            is_exact = is_exact and scaled.equal(scaled.round())
            if is_coarse:
                self.program.tolerance = 0.05
        if not is_exact:
            # A later call may pass arguments that share memory.
            shared = [self.scope[argument] for argument in self.program.arguments]
            is_shared = storage_of(tensor) in map(storage_of, shared)
            self.inexact.update(map(storage_of, shared if is_shared else [tensor]))
        self.names.append(name)

    def view(self):
        x, t, dim, size = self.with_dim()
        start = self.random.randint(0, size // 2)
        skip = ":, " * dim
        sizes = [self.random.randint(1, 3) for _ in range(2)]
        views = [
            f"[{skip}{start}:{self.pick(['', size - 1, start + 1])}:{self.pick([1, 1, 2])}]",
            f"[{skip}{self.random.randint(0, max(size - 1, 0))}]",
            f".transpose({dim}, {self.random.randrange(t.dim())})",
            f".permute({self.random.sample(range(t.dim()), t.dim())})",
            f".unsqueeze({dim}).expand({[*t.shape[:dim], self.pick(self.sizes), *t.shape[dim:]]})",
            f".reshape({self.random.sample(list(t.shape), t.dim())})",
            f".flatten({dim})",
            f".as_strided({sizes}, {[self.random.randint(0, 3) for _ in sizes]})",
            f".unbind({dim})[{start}]",
            f".chunk(2, {dim})[{self.pick([0, -1])}]",
            self.pick([".diagonal()", f".unfold({dim}, 2, 1)", ".squeeze()", ".detach()"]),
        ]
        self.emit(x + self.pick(views + views[:3]))

    def pieces(self):
        """Several slices of one tensor, so that their gradients meet."""
        x, _, dim, size = self.with_dim()
        width, count = self.pick([1, 1, 2]), self.random.randint(2, 4)
        starts = [self.random.randint(0, max(size - width, 0)) for _ in range(count)]
        parts = [f"{x}.narrow({dim}, {start}, {width})" for start in starts]
        if self.chance(0.3):
            parts = [f"F.pad({part}.transpose({dim}, -1), ({k}, {count - k}))" for k, part in enumerate(parts)]
        self.emit(self.pick([" + ", " * "]).join(parts))

    def unary(self):
        x, _ = self.value()
        exact = ["-{}", "-(-{})", "{}.abs()", "{}.relu()", "{}.square()", "{}.clamp(-1, 1)", "F.leaky_relu({}, 0.5)"]
        rounding = ["{}.tanh()", "{}.sigmoid()", "{}.sin()", "F.gelu({})", "F.silu({})", "({}.abs() + 1).sqrt()"]
        rounding += ["{}.clamp(max=2).exp()", "{}.softmax(-1)", "{}.log_softmax(0)"]
        jumping = ["{}.floor()", "{}.sign()", "{} > 0", "{}.logical_not()"]
        form = self.pick(exact + exact + rounding + jumping)
        self.emit(form.format(x), rounds=form in rounding, jumps=form in jumping)

    def binary(self):
        x, t = self.value()
        y = self.scalar() if self.chance(0.3) else self.partner(t.shape)
        exact = ["{0} + {1}", "{1} + {0}", "{0} - {1}", "{1} - {0}", "{0} * {1}", "{0} * {1} + {0}", "{0} / 1"]
        exact += ["sorus.add({0}, {1}, alpha=2)", "({0} + {1}) * ({0} + {1})"]
        jumping = ["{0} < {1}", "{0} == {1}", "sorus.where({0} > 0, {0}, {1})", "sorus.maximum({0}, {1})", "{0} // 2"]
        form = self.pick([*exact, *exact, *jumping, "{0} / (abs({1}) + 1.5)"])
        self.emit(form.format(x, y), rounds="abs" in form, jumps=form in jumping)

    def copy(self):
        x, t = self.value()
        dtype = "sorus." + self.pick(DTYPES)
        cast = self.pick([f"{x}.to({dtype})", f"{x}.to({dtype}).to({t.dtype})"])
        copies = [f"{x}.clone()", f"{x}.contiguous()", f"sorus.empty({list(t.shape)}, dtype={t.dtype}).copy_({x})"]
        expression = self.pick([*copies, cast, cast, f"{x}.contiguous(memory_format=sorus.channels_last)"])
        self.emit(expression, jumps=expression == cast and "float" not in dtype)

    def create(self):
        shape = list(self.value()[1].shape if self.chance(0.7) else self.shape())
        count, dtype = math.prod(shape), f"dtype=sorus.{self.pick(self.dtypes)}"
        exact = [f"sorus.zeros({shape}, {dtype})", f"sorus.full({shape}, {self.scalar()}, {dtype})"]
        exact += [f"(sorus.arange({count}) % 5).view({shape})", f"sorus.randint(4, {shape})", "sorus.tensor(1.5)"]
        exact += [
            f"sorus.tensor({self.random.choices(range(-3, 4), k=shape[-1] if shape and count < 99 else 1)}, {dtype})"
        ]
        exact += [f"sorus.rand({shape}) < 0.5", f"F.dropout({self.value()[0]}, 0.5)"]
        expression = self.pick([*exact, f"sorus.randn({shape})", f"sorus.rand({shape}) - sorus.rand({shape})"])
        self.emit(expression, rounds=expression not in exact)

    def write(self):
        if self.chance(0.4):
            self.view()
        x, t = self.value(lambda t: not overlaps_itself(t))
        y = self.scalar() if self.chance(0.3) else self.partner(t.shape)
        forms = ["{0}.add_({1})", "{0}.mul_({1})", "{0}.sub_({1})", "{0}.copy_({1})", "{0}.copy_({1} * 2)"]
        forms += [
            "{0}.copy_({0} + {1})",
            "{0}.copy_({0}.flip(0))",
            "{0}.copy_({0}.clone())",
            "{0}.relu_()",
            "{0}.zero_()",
            "{0}.fill_(2)",
        ]
        forms += ["{0}.masked_fill_({1} > 0, 1)", "{0}.bernoulli_(0.5)", "sorus.add({1}, {0}, out={0})"]
        form = self.pick(forms)
        prefix = "with sorus.no_grad(): " if t.requires_grad and (t.is_leaf or self.chance(0.1)) else ""
        self.emit(form.format(x, y), jumps=">" in form or not t.is_floating_point(), prefix=prefix)

    def hazard(self):
        """Copies that must stay: one between parts of a tensor, and one whose source is then changed."""
        x, _ = self.value(lambda t: t.dim() > 0 and not overlaps_itself(t) and not (t.is_leaf and t.requires_grad))
        copy = self.pick([".clone()", ".clone()", " * 1", " * 2", ".cumsum(0)"])
        forms = [f"{x}[1:].copy_({x}[:-1]{copy})", f"{x}.sub_({x}[:1]{copy})", f"{x}.add_({x}.transpose(0, -1){copy})"]
        if self.chance(0.5):
            self.emit(x + copy)
            forms = [f"{x}[0].add_(1)", f"{x}.mul_(2)"]
        self.emit(self.pick(forms))

    def reduce(self):
        x, t, dim, size = self.with_dim()
        dims = self.pick([dim, dim, -1, sorted({0, dim}), list(range(t.dim()))])
        where = f"({dims}, keepdim={self.chance(0.5)})"
        exact = [f"{x}.sum{where}", f"{x}.sum()", f"{x}.amax{where}", f"({x} * {x}).sum{where}", f"{x}.cumsum({dim})"]
        rounding = [f"{x}.mean{where}", f"{x} - {x}.mean({dims}, keepdim=True)", f"{x}.logsumexp{where}"]
        rounding += [f"{x}.var({dim}, correction=0)"]
        jumping = [f"{x}.argmax({dim})", f"{x}.sort(dim={dim}, stable=True)[0]", f"{x}.any({dim})"]
        expression = self.pick(exact + exact + rounding + jumping)
        self.emit(expression, rounds=expression in rounding, jumps=expression in jumping)

    def index(self):
        x, t, dim, size = self.with_dim()
        i = self.outside([self.pick(self.sizes)], "int64", limit=max(size, 1))
        rows = f"{x}.index_select({dim}, {i})"
        forms = [rows, f"{x}[{':, ' * dim}{i}]", f"{x}.index_add({dim}, {i}, {rows})", f"{x}.flip({dim})"]
        forms += [f"{x}.index_fill({dim}, {i}, 1)", f"{x}.roll(1, {dim})", f"F.embedding({i}, {x})"]
        forms += [f"{rows} * {rows}", f"{x} + sorus.zeros_like({x}).index_add_({dim}, {i}, {rows})"]
        self.emit(self.pick(forms + [f"{x}.index_add_({dim}, {i}, {rows})"] * (not overlaps_itself(t))))

    def join(self):
        _, t, dim, _ = self.with_dim()
        forms = ["{}", "{}", "{} * 2", "{}.relu()", "sorus.zeros_like({})"]
        names = [self.value(lambda other: other.shape == t.shape)[0] for _ in range(self.random.randint(1, 4))]
        parts = ", ".join(self.pick(forms).format(name) for name in names)
        joined = f"sorus.{self.pick(['cat', 'stack'])}([{parts}], {dim})"
        self.emit(self.pick([joined, joined, f"sorus.cat([{joined}, {joined} + 1], {self.pick([0, -1])})"]))

    def activation(self, expression):
        return self.pick(["{}", "{}", "F.relu({})", "({}).relu_()", "F.gelu({})", "({}).tanh()"]).format(expression)

    def product(self):
        x, t = self.real(1, 2, 3)
        depth, width = t.shape[-1], self.pick([*self.sizes, t.shape[-1], 33])
        if depth * width > 50000:
            return
        w, b = self.outside([width, depth], t.dtype, "www" + "a"), self.outside([width], t.dtype, "w")
        forms = [f"F.linear({x}, {w}, {b})", f"{x} @ {w}.t()", f"F.linear({x}, {w} * 2) + {b}"]
        forms += [f"F.linear(F.linear({x}, {w}), {w}.t()) * 0.125 + {x}", f"{x} @ {w}.t().contiguous() - {b}"]
        forms += [f"F.linear({x}, {w}) + {self.partner([*t.shape[:-1], width])}"]
        forms += [f"sum(F.linear({x} + k, {w}) for k in range(4))", f"{x}.transpose(-1, -2) @ {x}"]
        expression = self.activation(self.pick(forms))
        self.emit(expression, rounds="gelu" in expression or "tanh" in expression)

    def layer(self):
        x, t = self.real(2, 3)
        w, i = self.outside(t.shape[-1:], t.dtype, "w"), self.outside(t.shape[:1], "int64", limit=max(t.shape[1], 1))
        forms = [f"F.layer_norm({x}, {list(t.shape[-1:])}, {w}, eps=0.1)", f"F.cross_entropy({x}, {i})"]
        # Unbounded scores would magnify rounding without limit.
        attention = f"F.scaled_dot_product_attention({x}.clamp(-2, 2), {x}.clamp(-2, 2) * 0.25, {x})"
        self.emit(self.pick([*forms, attention]), rounds=True)

    def convolution(self):
        if self.chance(0.3) or not any(self.scope[name].dim() == 4 for name in self.names):
            shape = [self.pick([1, 2]), self.pick([1, 3, 8, 16]), self.pick([4, 7]), self.pick([4, 6, 9])]
            self.outside(shape, self.pick([dtype for dtype in self.dtypes if "float" in dtype]))
        x, t = self.real(4)
        channels, side = self.pick([t.shape[1], 4, 16]), self.pick([1, 3, 3])
        groups = channels if channels == t.shape[1] > 0 and self.chance(0.3) else 1
        w = self.outside([channels, t.shape[1] // groups, side, side], t.dtype, "www" + "a")
        vector = lambda: self.outside([channels], t.dtype, "w")
        bias = vector() if self.chance(0.5) else None
        expression = f"F.conv2d({x}, {w}, {bias}, {self.pick([1, 1, 2])}, {side // 2}, 1, {groups})"
        if self.chance(0.5):
            mean, variance = f"{vector()}.detach()", f"{vector()}.detach().abs() + 1"
            learned = f"{vector()}, {vector()}, {self.chance(0.6 if self.has_grads else 0.2)}"
            expression = f"F.batch_norm({expression}, {mean}, {variance}, {learned}, eps=0.1)"
        expression = self.activation(expression + self.pick(["", "", f" + {x}" * (channels == t.shape[1])]))
        # The data are round numbers, so windows have exact ties, which rounding would break and move a gradient.
        apart = "(lambda y: y + sorus.rand(y.shape, dtype=y.dtype))({})" if self.has_grads and side == 3 else "{}"
        pools = ["{}", "{}", f"F.max_pool2d({apart}, 2)", f"F.max_pool2d({apart}, 3, 2, 1)", "F.avg_pool2d({}, 2)"]
        self.emit(self.pick([*pools, "F.adaptive_avg_pool2d({}, 1)"]).format(expression), rounds=True)

    def nested(self):
        """Functions within the function."""
        x, t = self.real()
        y = self.outside(t.shape, t.dtype) if self.chance(0.3) else x
        bodies = ["p * q + 1", "(p - q).relu() * 2", "q * p.sum()", "p.clone().mul_(2) - q"]
        first, second = (f"lambda p, q: {self.pick(bodies)}" for _ in range(2))
        # A compiled condition saves its operands, and its result has one layout for both branches.
        choice = f"sorus.cond({x}.sum() > 0, {first}, {second}, ({x} * 2, {y} * 2))"
        forms = [f"{choice}.clone(memory_format=sorus.contiguous_format)"]
        if self.program.mode != "outer":
            forms += [f"checkpoint(lambda p, q: F.dropout(({first})(p, q)) * q, {x}, {y}, use_reentrant=False)"] * 2
        expression = self.pick(forms)
        self.emit(expression, jumps="cond" in expression)

    def unread(self):
        """The latest values that no line reads, which would otherwise be dead code."""
        uses = collections.Counter(NAME.findall(" ".join(self.program.lines)))
        return [name for name in self.names if name[0] == "v" and uses[name] == 1][-6:]

    def loss(self):
        names = {name for name in self.unread() if self.scope[name].requires_grad}
        names.add(self.value(lambda t: t.requires_grad and not t.is_leaf)[0])
        return " + ".join(self.pick(["{0}.sum()", "({0} * {0}).mean()", "{0}.mean()"]).format(n) for n in sorted(names))

    def gradient(self):
        x, _ = self.value(lambda t: t.requires_grad)
        # A compiled condition has no second derivative.
        keeps = self.pick(["retain_graph"] + ["create_graph"] * ("cond" not in self.program.source()))
        self.emit(f"sorus.autograd.grad({self.loss()}, {x}, {keeps}=True)[0]", rounds=True)

    def train(self):
        if not self.run(f"({self.loss()}).backward()"):
            return
        names = [name for name, spec in self.program.tensors.items() if name[0] == "w" and spec.requires_grad]
        if names and self.chance(0.6):
            self.program.optimizer = "sorus.optim." + self.pick(OPTIMIZERS).format(f"[{', '.join(names)}]")
            clears = self.pick([[], ["optimizer.zero_grad()"], ["optimizer.zero_grad(set_to_none=False)"]])
            clips = [f"sorus.nn.utils.clip_grad_norm_([{', '.join(names)}], 2.0)"] * self.chance(0.2)
            self.program.lines += [*clips, "optimizer.step()", *clears]

    def attempt(self, step):
        try:
            step()
        except LookupError:  # No tensor so far suits the step.
            self.outside(self.shape(), self.pick(self.dtypes))

    def write_program(self):
        program = self.program
        self.outside(self.shape(), self.pick(self.dtypes), "a")
        steps = [self.view, self.unary, self.binary, self.write] * 4 + [self.copy] * 3 + [self.binary, self.hazard]
        steps += [self.create, self.reduce, self.join, self.product] * 2 + [
            self.pieces,
            self.index,
            self.layer,
            self.nested,
        ]
        steps += [self.convolution] * self.pick([0, 0, 0, 6]) + [self.gradient] * (program.mode == "inner")
        with sorus.set_grad_enabled(program.mode != "no_grad"):
            for _ in range(self.random.randint(2, 22)):
                if not self.has_failed:
                    self.attempt(self.pick(steps))
            if program.mode == "inner" and not self.has_failed:
                self.attempt(self.train)
        results = [*self.unread(), *(self.value()[0] for _ in range(self.pick([0, 0, 0, 1, 3])))]
        program.results = [name + ".detach()" * (program.mode == "inner") for name in results]
        if any(spec.requires_grad and spec.dtype.endswith("16") for spec in program.tensors.values()):
            program.tolerance = 0.05
        used = set(NAME.findall(" ".join([*program.lines, *results, program.optimizer])))
        program.tensors = {name: spec for name, spec in program.tensors.items() if name in used}
        return program


def generate(seed, is_budgeted=False):
    sorus.manual_seed(seed)
    return Writer(seed, is_budgeted).write_program()
