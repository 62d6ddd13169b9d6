"""A token dataset on a disk or in a bucket, as docs/formats.md specifies it."""
