"""What every GPU mechanism lab shares. Importing it needs no driver."""
