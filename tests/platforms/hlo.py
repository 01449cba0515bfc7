"""What optimised HLO would have a GPU do: kernels launched, bytes read and written, and predicates sent to the host."""

import math
import re
from collections import Counter
from typing import NamedTuple

NO_KERNEL = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "add-dependency")
TAKES_A_PART = ("slice", "dynamic-slice", "gather")
WRITES_A_PART = ("scatter", "dynamic-update-slice")


class Instruction(NamedTuple):
    size: int  # of its result, in bytes
    opcode: str
    operands: list[str]
    attributes: str


class Program:
    def __init__(self, text):
        self.computations = {}
        for entry, name, body in re.findall(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL):
            lines = re.findall(r"%(\S+) = (.+?) ([a-z][a-z-]*)\(([^)]*)\)(.*)", body)
            self.computations["main" if entry else name] = {
                result: Instruction(_bytes(shape), opcode, re.findall(r"%([^\s,]+)", operands), attributes)
                for result, shape, opcode, operands, attributes in lines
            }

    def loops(self, scope):
        """The cost of one pass through each loop that stands directly in a named scope."""
        every = (each for instructions in self.computations.values() for each in instructions.values())
        named = (each for each in every if each.opcode == "while" and f'/{scope}/while"' in each.attributes)
        return [self.cost(_named("body", each)) for each in named]

    def cost(self, computation="main"):
        """A loop of unknown length counts once, and all the branches of a conditional count."""
        total, instructions = Counter(), self.computations[computation]
        for each in instructions.values():
            if each.opcode == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', each.attributes)
                passes = int(known[1]) if known else 1
                total += {name: passes * count for name, count in self.cost(_named("body", each)).items()}
                total["waits"] += not known
            elif each.opcode == "conditional":
                for branch in re.findall(r"%([\w.-]+)", each.attributes.partition("metadata")[0]):
                    total += self.cost(branch)
                total["waits"] += 1
            elif each.opcode == "call":
                total += self.cost(_named("to_apply", each))
            elif each.opcode not in NO_KERNEL:
                total += {"kernels": 1, "bytes": self._traffic(each, instructions)}
        return total

    def _traffic(self, kernel, neighbours):
        if kernel.opcode != "fusion":
            return kernel.size + sum(neighbours[name].size for name in kernel.operands)
        inside = self.computations[_named("calls", kernel)]
        written = 0 if any(each.opcode in WRITES_A_PART for each in inside.values()) else kernel.size
        return written + sum(_read(name, inside) for name, each in inside.items() if each.opcode == "parameter")


def _read(name, inside):
    """How much of a value a fusion reads."""
    amounts = [0]
    for result, user in inside.items():
        if user.operands[:1] == [name] and user.opcode in ("bitcast", *TAKES_A_PART, *WRITES_A_PART):
            amounts.append(
                _read(result, inside) if user.opcode == "bitcast" else user.size * (user.opcode in TAKES_A_PART)
            )
        elif name in user.operands:
            return inside[name].size
    return min(sum(amounts), inside[name].size) if len(amounts) > 1 else inside[name].size


def _named(role, instruction):
    return re.search(rf"{role}=%([\w.-]+)", instruction.attributes)[1]


def _bytes(shape):
    """The scratch space that a library's product is given, as s8[...] in a tuple, does not count."""
    arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", re.sub(r", s8\[\d+\]\S*\)$", ")", shape))
    return sum(int(bits or 8) * math.prod(map(int, filter(None, sizes.split(",")))) // 8 for bits, sizes in arrays)
