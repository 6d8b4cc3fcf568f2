"""The typed core: its types (`types`), its operations (`ops`) and the programs made of them (`ir`)."""
