"""What a training minimises. Each objective is one file, and shares the loop, the fast paths and the checkpoints."""
