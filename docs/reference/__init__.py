"""Each module gives the paragraphs of its pages."""
