"""Defines formulas, their text syntax and their normal forms."""
