"""Internal: the targets that programs are compiled for, and the memory that they run on."""
