"""The kernel IR, its builder, maths, templates and printers. Nothing here knows about graphs."""
