"""The APIs that providers speak, as pure encoders and decoders. They know no address, no key and no caller."""
