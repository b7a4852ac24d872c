"""The forward and the backward: the operator, the short cut, and what each device needs."""
