"""From a file to a batch: `read`, `convert`, `store`, `windows`, then `batches`. `module` joins them."""
