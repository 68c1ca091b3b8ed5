"""What a tensor is: its storage cell, its layout, its place on the tape, and the modes in force."""
