"""The formula language: parser, expression tree and automatic differentiation."""
