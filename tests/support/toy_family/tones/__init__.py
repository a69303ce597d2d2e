"""The toy family, laid out as a folder under stenofarm/speech/families would be."""
