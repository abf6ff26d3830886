"""Projects whose catalogue is one table of a file."""

from astropy.io import fits
from astropy.table import Table

import skysift


def test_a_project_reruns_when_its_selector_changes(tmp_path):
    tables = [Table({"w1mpro": [14.0] * row_count, "w2mpro": [13.9] * row_count}) for row_count in (3, 5)]
    fits.HDUList([fits.PrimaryHDU(), *map(fits.table_to_hdu, tables)]).writeto(tmp_path / "sources.fits")
    for selector, expected_count in ((1, 3), (2, 5)):
        (tmp_path / "field.toml").write_text(f'model = "wise"\n[catalogue]\npath = "sources.fits#{selector}"\n')
        skysift.run(tmp_path / "field.toml")
        assert skysift.info(tmp_path / "field" / "classified").rows == expected_count
