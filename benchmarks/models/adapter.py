"""What every library's adapter does alike."""


class Base:
    """A subclass is the namespace `xp`. It has a method for each task, which gives a function of one batch."""

    def compile(self, model, values):
        """A call that does all the model's work once, and returns a list of arrays."""
        run = getattr(self, model.task)(model, dict(zip(model.shapes, values, strict=True)))
        batches = [[self.resident(x) for x in batch] for batch in model.batches()]
        return lambda: self.finished([output for batch in batches for output in run(*batch)])

    def resident(self, array):
        return array

    def finished(self, outputs):
        return outputs

    def decode_in_loop(self, model, weights):
        """Decoding as one program, if the library can make one of a loop."""
        return self.decode(model, weights)
