"""What fitted support vector machines compute, from their public attributes."""
