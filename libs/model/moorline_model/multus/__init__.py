"""Reads the networks annotation and NetworkAttachmentDefinitions as Multus, its plugins and whereabouts do."""
