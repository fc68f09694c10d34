"""File input and output. Launch files import `files`, `yaml_file` and `parameter_file`, which need only PyYAML."""
