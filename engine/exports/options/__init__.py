"""Each framework's options as one table, which the exports write from and the importer reads by."""
