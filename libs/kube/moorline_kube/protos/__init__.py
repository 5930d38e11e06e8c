"""Generated from the .proto files here by `make protos`."""
