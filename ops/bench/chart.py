"""The manual's chart: turns a second, as a panel of bars for each number of agents."""

from collections.abc import Iterator, Mapping
from html import escape

_PANEL, _LABEL, _BAR, _ROW, _HEAD = 420, 105, 245, 22, 44


def _panel(title: str, rates: Mapping[str, float], most: float) -> Iterator[str]:
    yield f'<text x="12" y="26" font-weight="bold">{escape(title)}</text>'
    for row, (name, rate) in enumerate(rates.items()):
        top, width = _HEAD + row * _ROW, _BAR * rate / most
        colour = "#1f6feb" if name == "Epochboard" else "#9aa4af"
        yield f'<text x="{_LABEL - 8}" y="{top + 12}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect x="{_LABEL}" y="{top}" width="{width:.1f}" height="15" fill="{colour}"/>'
        yield f'<text x="{_LABEL + width + 6:.1f}" y="{top + 12}">{rate:,.0f}</text>'


def svg(panels: Mapping[str, Mapping[str, float]]) -> str:
    """All panels share one scale."""
    most = max(rate for rates in panels.values() for rate in rates.values())
    height = _HEAD + _ROW * max(map(len, panels.values())) + 8
    size = f'width="{2 * _PANEL}" height="{height * -(-len(panels) // 2)}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">',
        "<title>Turns a second</title>",
        f'<rect {size} fill="white"/>',
    ]
    for place, (title, rates) in enumerate(panels.items()):
        lines.append(f'<g transform="translate({place % 2 * _PANEL} {place // 2 * height})">')
        lines += [*_panel(f"{title}: turns a second", rates, most), "</g>"]
    return "\n".join([*lines, "</svg>\n"])
