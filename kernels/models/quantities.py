"""Named expressions of the parameters, compiled onto the equations' tape. monitors/quantities.py judges them."""

from collections.abc import Mapping

from thetahat.kernels.expressions.compiler import Program, Tape
from thetahat.kernels.spec import EquationsSpec
from thetahat.kernels.state import State


class QuantityPrograms:
    def __init__(
        self, model: EquationsSpec, tape: Tape, variables: Mapping[str, int], tables: Mapping[str, int]
    ) -> None:
        terms = model.terms | {name: quantity.value for name, quantity in model.quantities.items()}
        self.start, self.results, self.reads = len(tape.code), [], []
        for name, quantity in model.quantities.items():
            program = Program(tape, variables, terms, tables)
            self.results.append(program.add(quantity.value, f"quantities.{name}"))
            self.reads.append([variables[used] for used in program.used if used in model.parameters])
            for used in program.used:
                if used in variables and used not in model.parameters and used not in model.constants:
                    raise ValueError(
                        f"quantities.{name}: {used!r} changes from sample to sample, and a quantity is made of "
                        "parameters and constants. Write the number at which you want it"
                    )
        self.stop = len(tape.code)

    def configure(self, s: State) -> None:
        quantities = s.quantities
        quantities.count, quantities.start, quantities.stop = len(self.results), self.start, self.stop
        quantities.results[:] = self.results
        for q, places in enumerate(self.reads):
            quantities.reads[q, places] = 1
