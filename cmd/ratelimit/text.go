package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/ratelimit/ratelimit/internal/logreplay"
)

// maxColumnWidth keeps the table of keys within 80 columns. Longer text wraps.
const maxColumnWidth = 44

func writeTextReport(output io.Writer, report *logreplay.Report) error {
	view := buildReportView(report)
	sections := []string{view.Source + "\n" + view.Summary}
	if len(view.Notes) > 0 {
		sections = append(sections, strings.Join(view.Notes, "\n"))
	}
	for _, content := range view.Tables {
		sections = append(sections, content.Title+"\n"+renderTextTable(&content))
	}
	_, err := fmt.Fprintln(output, strings.Join(sections, "\n\n"))
	return err
}

func renderTextTable(content *tableView) string {
	writer := table.NewWriter()
	writer.SetStyle(table.StyleLight)
	writer.Style().Format.Header = text.FormatDefault
	columns := make([]table.ColumnConfig, len(content.Header))
	for i := range columns {
		columns[i] = table.ColumnConfig{Number: i + 1, WidthMax: maxColumnWidth}
		if i >= content.TextColumnCount {
			columns[i].Align, columns[i].AlignHeader = text.AlignRight, text.AlignRight
		}
	}
	writer.SetColumnConfigs(columns)
	writer.AppendHeader(convertToRow(content.Header))
	for _, cells := range content.Rows {
		writer.AppendRow(convertToRow(cells))
	}
	return writer.Render()
}

func convertToRow(cells []string) (row table.Row) {
	for _, cell := range cells {
		row = append(row, cell)
	}
	return row
}
