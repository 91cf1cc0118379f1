"""The library of layers and losses, one file for each family. The registry imports every file here."""
