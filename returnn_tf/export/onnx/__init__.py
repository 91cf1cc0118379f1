"""The format ONNX. Each primitive is lowered directly, and only code from a config goes through tf2onnx."""
