"""The options that a dataset's card gives for reading its files, under the names of the datasets library."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError, field_validator

from qlorajob.api.locations import DataSource
from qlorajob_trainer.data.cards import CardConfig
from qlorajob_trainer.data.rows import CHOOSE_YOURSELF, invalid

Character = Annotated[str, Field(min_length=1, max_length=1)]

_OF_TABLES = {
    *("delimiter", "names", "header", "skiprows", "nrows"),
    *("quotechar", "quoting", "escapechar", "doublequote", "skipinitialspace"),
}
# These change the rows too. Any other key is about speed, numbers' types or what counts as an error, or is no option.
_UNSUPPORTED = (
    *("filters", "comment", "skipfooter", "lineterminator", "dialect", "converters", "prefix"),
    *("index_col", "na_values", "true_values", "false_values"),
)


class ReadOptions(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    encoding: str | None = None
    columns: list[str] | None = Field(None, validation_alias=AliasChoices("columns", "usecols", "features"))
    """The columns to keep."""
    field: str | None = None
    """The key of a JSON file's one object that holds the rows."""
    sample_by: Literal["line", "paragraph", "document"] | None = None
    keep_linebreaks: bool = False
    delimiter: Character | None = Field(None, validation_alias=AliasChoices("delimiter", "sep"))
    names: list[str] | None = Field(None, validation_alias=AliasChoices("column_names", "names"))
    header: NonNegativeInt | Literal["infer"] | None = "infer"
    skiprows: NonNegativeInt = 0
    nrows: NonNegativeInt | None = None
    quotechar: Character = '"'
    quoting: Literal[0, 1, 2, 3] = 0
    escapechar: Character | None = None
    doublequote: bool = True
    skipinitialspace: bool = False

    @property
    def describes_tables(self) -> bool:
        return bool(_OF_TABLES & self.model_fields_set)

    @field_validator("delimiter", mode="before")
    @classmethod
    def _unescape_tab(cls, delimiter: Any) -> Any:
        return "\t" if delimiter == r"\t" else delimiter  # pandas takes the two characters for a regular expression

    @field_validator("columns", mode="before")
    @classmethod
    def _name_columns(cls, columns: Any) -> Any:
        if not isinstance(columns, list):
            return columns
        if any(isinstance(each, int) for each in columns):
            raise ValueError("columns must be given by name")
        return [each.get("name") if isinstance(each, dict) else each for each in columns]

    @field_validator("encoding")
    @classmethod
    def _require_codec(cls, name: str) -> str:
        try:
            "text".encode(name)
        except (LookupError, UnicodeError):
            raise ValueError("there is no such text encoding") from None
        return name


def of(config: CardConfig | None, dataset: DataSource, place: str) -> ReadOptions:
    """Return a config's options, with the spec's own encoding. Refuse an option that would not be followed."""
    given = (config.options if config else {}) | ({"encoding": dataset.encoding} if dataset.encoding else {})
    if name := next((name for name in _UNSUPPORTED if given.get(name, False) is not False), None):
        problem = "it is not supported"
    else:
        try:
            return ReadOptions.model_validate(given)
        except ValidationError as error:
            name, problem = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
    advice = f"To read the files without the card, leave spec.dataset.config out: {CHOOSE_YOURSELF}"
    raise invalid(f"the card of {place} has {name}: {given[name]!r}, which cannot be followed ({problem}). {advice}")
